; Printing, the arguments of `main`, and traps. `lower/traps.rs` describes the encoding of a trap site.

@rc.text.integer = private unnamed_addr constant [7 x i8] c"%lld%c\00"
@rc.text.float = private unnamed_addr constant [7 x i8] c"%.9f%c\00"
@rc.text.string_and_char = private unnamed_addr constant [5 x i8] c"%s%c\00"
@rc.text.string = private unnamed_addr constant [3 x i8] c"%s\00"
@rc.text.digits = private unnamed_addr constant [12 x i8] c"-0123456789\00"
@rc.text.true = private unnamed_addr constant [5 x i8] c"true\00"
@rc.text.false = private unnamed_addr constant [6 x i8] c"false\00"
@rc.text.nan = private unnamed_addr constant [4 x i8] c"nan\00"
@rc.text.trap = private unnamed_addr constant [7 x i8] c"trap: \00"
@rc.text.position = private unnamed_addr constant [13 x i8] c" at %s:%u:%u\00"
@rc.text.memory = private unnamed_addr constant [14 x i8] c"out of memory\00"
@rc.text.count = private unnamed_addr constant [67 x i8] c"error: the program takes %d integer argument(s), but was given %d\0A\00"
@rc.text.argument = private unnamed_addr constant [50 x i8] c"error: the argument `%s` is not a 64-bit integer\0A\00"

; Ends a write to standard output. `%status` is negative if it failed, and `%errno` was saved before it.
define internal void @rc.print.finish(i32 %status, i32 %errno) $always_inline {
  %failed = icmp slt i32 %status, 0 ; if executable
  br i1 %failed, label %fail, label %done, !prof $unlikely ; if executable
fail: ; if executable
  call void @rc.process.fail_output(i1 true) ; if executable
  unreachable ; if executable
done: ; if executable
  call void @rc.errno.restore(i32 %errno)
  ret void
}

; Each of these functions writes a value and then the character `%end`.
define internal void @rc.print.integer(i64 %value, i32 %end) $no_inline {
  %errno = call i32 @rc.errno.save()
  %stdout = call ptr @rc.get_stdout()
  %status = call i32 (ptr, ptr, ...) @fprintf(ptr %stdout, ptr @rc.text.integer, i64 %value, i32 %end)
  call void @rc.print.finish(i32 %status, i32 %errno)
  ret void
}

define internal void @rc.print.c_string(ptr %text, i32 %end) $no_inline {
  %errno = call i32 @rc.errno.save()
  %stdout = call ptr @rc.get_stdout()
  %status = call i32 (ptr, ptr, ...) @fprintf(ptr %stdout, ptr @rc.text.string_and_char, ptr %text, i32 %end)
  call void @rc.print.finish(i32 %status, i32 %errno)
  ret void
}

define internal void @rc.print.bool(i1 %value, i32 %end) $no_inline {
  %text = select i1 %value, ptr @rc.text.true, ptr @rc.text.false
  call void @rc.print.c_string(ptr %text, i32 %end)
  ret void
}

define internal void @rc.print.float(double %value, i32 %end) $no_inline {
  %is_nan = fcmp uno double %value, %value
  br i1 %is_nan, label %nan, label %number
nan:
  call void @rc.print.c_string(ptr @rc.text.nan, i32 %end)
  ret void
number:
  %errno = call i32 @rc.errno.save()
  %stdout = call ptr @rc.get_stdout()
  %status = call i32 @rc.write_float(ptr %stdout, double %value, i32 %end)
  call void @rc.print.finish(i32 %status, i32 %errno)
  ret void
}

define internal i32 @rc.write_float(ptr %stdout, double %value, i32 %end) $default { ; if !posix
  %status = call i32 (ptr, ptr, ...) @fprintf(ptr %stdout, ptr @rc.text.float, double %value, i32 %end)
  ret i32 %status
}

; C writes the decimal separator of the current locale, which may have several bytes. It is replaced with a point.
; The longest text has a sign, 309 digits, the separator, 9 digits and `%end`.
define internal i32 @rc.write_float(ptr %stdout, double %value, i32 %end) $default { ; if posix
  %text = alloca [$float_text.capacity x i8]
  %length = call i32 (ptr, i64, ptr, ...) @snprintf(ptr %text, i64 $float_text.capacity, ptr @rc.text.float, double %value, i32 %end)
  %magnitude = call double @llvm.fabs.f64(double %value)
  %is_finite = fcmp olt double %magnitude, $INFINITY
  %is_formatted = icmp sgt i32 %length, 0
  %has_separator = and i1 %is_finite, %is_formatted
  br i1 %has_separator, label %replace, label %as_formatted
replace:
  %integer_length = call i64 @strspn(ptr %text, ptr @rc.text.digits)
  %point = getelementptr i8, ptr %text, i64 %integer_length
  store i8 $char.point, ptr %point
  %target = getelementptr i8, ptr %point, i64 1
  %terminator = getelementptr i8, ptr %text, i32 %length
  %fraction = getelementptr i8, ptr %terminator, i64 -10
  call void @rc.move(ptr %target, ptr %fraction, i64 11)
  br label %write
as_formatted:
  br i1 %is_formatted, label %write, label %fail
write:
  %status = call i32 (ptr, ptr, ...) @fprintf(ptr %stdout, ptr @rc.text.string, ptr %text)
  ret i32 %status
fail:
  ret i32 -1
}

define internal void @rc.print.bytes(ptr %array, i32 %end) $no_inline {
  %errno = call i32 @rc.errno.save()
  %stdout = call ptr @rc.get_stdout()
  %size = call $size_t @rc.bytes.size(ptr %array)
  %bytes = getelementptr i8, ptr %array, i64 $array_header.size
  %written = call $size_t @fwrite(ptr %bytes, $size_t 1, $size_t %size, ptr %stdout)
  %is_complete = icmp eq $size_t %written, %size
  %end.status = call i32 @fputc(i32 %end, ptr %stdout)
  %status = select i1 %is_complete, i32 %end.status, i32 -1
  call void @rc.print.finish(i32 %status, i32 %errno)
  ret void
}

define internal $size_t @rc.bytes.size(ptr %array) $always_inline {
  %length = call i64 @rc.length(ptr %array)
  %size = call $size_t @rc.to_size_t(i64 %length)
  ret $size_t %size
}

define internal void @rc.arguments(i32 %argc, i32 %expected_count) $default {
  %actual_count = sub i32 %argc, 1
  %is_expected = icmp eq i32 %actual_count, %expected_count
  br i1 %is_expected, label %done, label %fail
fail:
  %stderr = call ptr @rc.get_stderr()
  %ignored = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.count, i32 %expected_count, i32 %actual_count)
  call void @exit(i32 $exit.usage_error)
  unreachable
done:
  ret void
}

; Parses `%argv[%index]` as a decimal integer. `strtoll` reports overflow only in `errno`, whose location depends on the
; C library.
define internal i64 @rc.argument(ptr %argv, i32 %index) $no_inline {
  %text.address = getelementptr ptr, ptr %argv, i32 %index
  %text = load ptr, ptr %text.address
  %sign = load i8, ptr %text
  %is_negative = icmp eq i8 %sign, $char.minus
  %has_plus = icmp eq i8 %sign, $char.plus
  %has_sign = or i1 %is_negative, %has_plus
  %sign_length = zext i1 %has_sign to i32
  %first = getelementptr i8, ptr %text, i32 %sign_length
  %limit = select i1 %is_negative, i64 $INT64_MIN, i64 $INT64_MAX
  br label %digit
digit:
  %cursor = phi ptr [%first, %0], [%next.address, %advance]
  %accumulated = phi i64 [0, %0], [%magnitude, %advance]
  %byte = load i8, ptr %cursor
  %digit_value = sub i8 %byte, $char.zero
  %digit_value.wide = zext i8 %digit_value to i64
  %scaled = mul i64 %accumulated, 10
  %magnitude = add i64 %scaled, %digit_value.wide
  %is_not_digit = icmp ugt i8 %digit_value, 9
  %wraps = icmp ugt i64 %accumulated, $INT64_MAX_DIV_10
  %exceeds_limit = icmp ugt i64 %magnitude, %limit
  %overflows = or i1 %wraps, %exceeds_limit
  %is_invalid = or i1 %is_not_digit, %overflows
  br i1 %is_invalid, label %fail, label %advance
advance:
  %next.address = getelementptr i8, ptr %cursor, i32 1
  %next = load i8, ptr %next.address
  %has_next = icmp ne i8 %next, 0
  br i1 %has_next, label %digit, label %done
fail:
  %stderr = call ptr @rc.get_stderr()
  %ignored = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.argument, ptr %text)
  call void @exit(i32 $exit.usage_error)
  unreachable
done:
  %negated = sub i64 0, %magnitude
  %value = select i1 %is_negative, i64 %negated, i64 %magnitude
  ret i64 %value
}

define internal void @rc.check(i1 %condition, i64 %site) $always_inline {
  br i1 %condition, label %done, label %fail
fail:
  call void @rc.trap(i64 %site)
  unreachable
done:
  ret void
}

; Returns the bits of the site that `%operand` denotes. `units` replaces this function with a lookup in a table.
define internal i64 @rc.site.resolve(i64 %operand) $default {
  ret i64 %operand
}

define internal void @rc.trap(i64 %operand) $no_return {
  %site = call i64 @rc.site.resolve(i64 %operand)
  %reason_index = lshr i64 %site, $site.reason_shift
  %reason.address = getelementptr ptr, ptr @rc.reasons, i64 %reason_index
  %reason = load ptr, ptr %reason.address
  %size = call $size_t @strlen(ptr %reason)
  call void @rc.stop(ptr %reason, $size_t %size, i64 %site)
  unreachable
}

define internal void @rc.trap.written(ptr %array, i64 %operand) $no_return {
  %site = call i64 @rc.site.resolve(i64 %operand)
  %size = call $size_t @rc.bytes.size(ptr %array)
  %bytes = getelementptr i8, ptr %array, i64 $array_header.size
  call void @rc.stop(ptr %bytes, $size_t %size, i64 %site)
  unreachable
}

define internal void @rc.out_of_memory() $no_return {
  call void @rc.stop(ptr @rc.text.memory, $size_t 13, i64 0)
  unreachable
}

define internal void @rc.stop(ptr %reason, $size_t %size, i64 %site) $no_return {
  %stdout = call ptr @rc.get_stdout()
  %stdout.flushed = call i32 @fflush(ptr %stdout)
  %stderr = call ptr @rc.get_stderr()
  %prefix.status = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.trap)
  %written = call $size_t @fwrite(ptr %reason, $size_t 1, $size_t %size, ptr %stderr)
  %file_bits = lshr i64 %site, $site.file_shift
  %file_index = and i64 %file_bits, $site.file_mask
  %is_known = icmp ne i64 %file_index, 0
  br i1 %is_known, label %position, label %end
position:
  %file.address = getelementptr ptr, ptr @rc.files, i64 %file_index
  %file = load ptr, ptr %file.address
  %line_bits = lshr i64 %site, $site.line_shift
  %line_bits.low = trunc i64 %line_bits to i32
  %line = and i32 %line_bits.low, $site.line_mask
  %column_bits = trunc i64 %site to i32
  %column = and i32 %column_bits, $site.column_mask
  %position.status = call i32 (ptr, ptr, ...) @fprintf(ptr %stderr, ptr @rc.text.position, ptr %file, i32 %line, i32 %column)
  br label %end
end:
  %newline.status = call i32 @fputc(i32 $char.newline, ptr %stderr)
  %stderr.flushed = call i32 @fflush(ptr %stderr)
  call void @rc.flush_all(ptr @rc.process.abort)
  call void @abort()
  unreachable
}
