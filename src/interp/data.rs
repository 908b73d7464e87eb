//! The instructions on data values, cells and holes.

use super::heap::{EMPTY, Heap, Storage, TAKEN, Word, index, is_immediate};
use super::layout::{Form, Layouts};
use super::observer::Observer;
use super::outcome::{Fault, Flow, Trap};

impl<O: Observer> Heap<O> {
    #[inline]
    pub fn variant(&self, data: Word) -> Flow<u32> {
        if is_immediate(data) {
            return self.check(data).map(|()| (data >> 32) as u32);
        }
        if let Form::Variant(variant) = self.layout(data)?.form { Ok(variant) } else { Err(Fault::BadPointer.into()) }
    }

    /// The fields of a value that must be of this variant.
    #[inline]
    pub fn fields_of(&self, data: Word, variant: u32) -> Flow<&[Word]> {
        if self.variant(data)? != variant {
            return Err(Trap::WrongVariant.into());
        }
        Ok(&self.objects[index(data)].fields)
    }

    /// Consumes an object and leaves owned references to its fields in `fields`. Returns whether it was unique,
    /// in which case the caller must free it or use it again.
    #[inline]
    fn destructure(&mut self, aggregate: Word, skipped: Option<usize>, fields: &mut Vec<Word>) -> Flow<bool> {
        let is_unique = self.is_unique(aggregate)?;
        let object = &self.objects[index(aggregate)];
        let (layout, storage) = (object.layout, object.storage);
        fields.clear();
        object.fields.iter().for_each(|&field| fields.push(field));
        if is_unique {
            return Ok(true);
        }
        for (slot, &field) in fields.iter().enumerate() {
            if self.layouts[layout].is_counted(slot) && Some(slot) != skipped {
                let retains = self.hold(field)?;
                // The fields of an inline value were paid for when it was copied.
                self.retained(if storage == Storage::Inline { 0 } else { retains });
            }
        }
        self.counts.releases += u64::from(storage == Storage::Heap);
        self.release_shallow(aggregate);
        Ok(false)
    }

    /// Consumes data or an `any`, and leaves its fields in `fields`.
    #[inline]
    pub fn unpack(&mut self, aggregate: Word, fields: &mut Vec<Word>) -> Flow {
        if is_immediate(aggregate) {
            fields.clear();
        } else if self.destructure(aggregate, None, fields)? {
            self.free(aggregate);
        }
        Ok(())
    }

    pub fn with(&mut self, data: Word, slot: usize, value: Word, scratch: &mut Vec<Word>) -> Flow<Word> {
        let is_unique = self.destructure(data, Some(slot), scratch)?;
        let object = &mut self.objects[index(data)];
        let (layout, old) = (object.layout, std::mem::replace(&mut scratch[slot], value));
        let result = if is_unique && object.storage == Storage::Heap {
            object.fields[slot] = value;
            self.renew(data)
        } else {
            if is_unique {
                self.free(data);
            } else {
                self.copied(data);
            }
            self.make(layout, scratch)?
        };
        if is_unique && self.layouts[layout].is_counted(slot) {
            self.release(old)?;
        }
        Ok(result)
    }

    /// Like `unpack`, and returns the cell.
    pub fn open(&mut self, data: Word, eager: bool, fields: &mut Vec<Word>) -> Flow<Word> {
        let layout = self.get(data)?.layout;
        let cell = match self.destructure(data, None, fields)? {
            true => self.renew(data),
            false if eager => self.make(layout, fields)?,
            false => return Ok(EMPTY),
        };
        let object = &mut self.objects[index(cell)];
        object.layout = Layouts::CELL;
        object.fields.clear();
        Ok(cell)
    }

    /// Makes data in `cell` if that fits, and otherwise frees the cell and makes it as usual.
    pub fn make_in(&mut self, cell: Word, layout: u32, fields: &[Word]) -> Flow<Word> {
        if cell != EMPTY {
            let (bytes, at) = (self.layouts[layout].bytes, self.at);
            let object = self.get_mut(cell)?;
            if object.storage == Storage::Heap && object.size == bytes {
                (object.layout, object.made_at) = (layout, at);
                object.fields.extend_from_slice_copy(fields);
                return Ok(self.renew(cell));
            }
            self.free(cell);
        }
        self.make(layout, fields)
    }

    /// Fills a hole with `value`, and returns the completed aggregate.
    pub fn plug(&mut self, hole: Word, value: Word) -> Flow<Word> {
        if hole == EMPTY {
            return Ok(value);
        }
        let &[aggregate, last, slot] = &self.get(hole)?.fields[..] else { return Err(Fault::BadPointer.into()) };
        self.free(hole);
        self.get_mut(last)?.fields[slot as usize] = value;
        Ok(aggregate)
    }

    /// Fills a hole with `value`, whose field `slot` is still [`TAKEN`], and returns the hole which that is.
    pub fn extend(&mut self, hole: Word, hole_layout: u32, value: Word, slot: u32) -> Flow<Word> {
        debug_assert_eq!(self.get(value)?.fields[slot as usize], TAKEN);
        let aggregate = self.plug(hole, value)?;
        self.create_object(hole_layout, Storage::Inline, 0, &[aggregate, value, slot.into()])
    }
}
