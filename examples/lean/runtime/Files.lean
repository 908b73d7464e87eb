import RcoptLean.Environment
/-! File handles, directories and paths. Their externs are in `files.rcir`. -/
namespace RcoptLean

open IO.FS (Handle)
open System (FilePath)

/-- Returns a handle that closes `_file`, unless that is 0, at its last release. `_process` is for `Processes.lean`. -/
@[extern "rcopt_lean_make_handle"] unsafe def makeHandle (_file : USize) (_process : UInt64) : BaseIO Handle :=
  pure (unsafeCast ())
@[extern "rcopt_lean_get_file"] opaque getFile (handle : @& Handle) : USize
@[extern "rcopt_lean_keep_handle"] opaque keepHandle (handle : @& Handle) : BaseIO Unit
-- A path ends with a NUL. An `Int64` is the address of a file, or a negated `errno` value.
@[extern "rcopt_lean_open_file"] opaque openFile (path : @& ByteArray) (mode : UInt8) : BaseIO Int64
@[extern "rcopt_lean_create_temporary"] opaque createTemporary (pattern : @& ByteArray) (isDirectory : Bool) : BaseIO Int64
@[extern "rcopt_lean_lock_file"] opaque lockFile (file : USize) (isExclusive shouldWait : Bool) : BaseIO UInt32
@[extern "rcopt_lean_is_lock_conflict"] opaque isLockConflict (code : UInt32) : Bool
@[extern "rcopt_lean_unlock_file"] opaque unlockFile (file : USize) : BaseIO UInt32
@[extern "rcopt_lean_rewind_file"] opaque rewindFile (file : USize) : BaseIO UInt32
@[extern "rcopt_lean_truncate_file"] opaque truncateFile (file : USize) : BaseIO UInt32
@[extern "rcopt_lean_remove_path"] opaque removePath (path : @& ByteArray) (isDirectory : Bool) : BaseIO UInt32
@[extern "rcopt_lean_create_directory"] opaque createDirectory (path : @& ByteArray) : BaseIO UInt32
@[extern "rcopt_lean_rename_path"] opaque renamePath (source target : @& ByteArray) : BaseIO UInt32
@[extern "rcopt_lean_link_path"] opaque linkPath (source target : @& ByteArray) : BaseIO UInt32
@[extern "rcopt_lean_change_mode"] opaque changeMode (path : @& ByteArray) (mode : UInt32) : BaseIO UInt32
@[extern "rcopt_lean_change_directory"] opaque changeDirectory (path : @& ByteArray) : BaseIO UInt32
@[extern "rcopt_lean_resolve_path"] opaque resolvePath (path : @& ByteArray) : BaseIO UInt32
@[extern "rcopt_lean_get_directory"] opaque getDirectory : BaseIO UInt32
@[extern "rcopt_lean_get_executable_path"] opaque getExecutablePath : BaseIO UInt32
@[extern "rcopt_lean_list_directory"] opaque listDirectory (path : @& ByteArray) : BaseIO UInt32
@[extern "rcopt_lean_get_metadata"] opaque getMetadata (path : @& ByteArray) (shouldFollowLink : Bool) : BaseIO UInt32

/-- Returns the `errno` value that `result` stands for, or 0 if it is a file. -/
def getErrorCode (result : Int64) : UInt32 := if result < 0 then (-result).toUInt64.toUInt32 else 0

/-- Runs `operation` on the file of `handle`, which stays open until it returns. -/
@[inline] def useFile (handle : Handle) (operation : USize → BaseIO α) : BaseIO α := do
  let result ← operation (getFile handle)
  keepHandle handle
  return result

@[inline] unsafe def checkFile (handle : Handle) (operation : USize → BaseIO UInt32) : IO Unit := do
  checkCode (← useFile handle operation)

@[export lean_io_prim_handle_mk] unsafe def openHandle (path : FilePath) (mode : IO.FS.Mode) : IO Handle := do
  let mode := match mode with | .read => 0 | .write => 1 | .writeNew => 2 | .readWrite => 3 | .append => 4
  let result ← openFile (← toCString path.toString) mode
  checkCode (getErrorCode result) path.toString
  makeHandle result.toUInt64.toUSize 0

@[export lean_io_prim_handle_lock] unsafe def lockHandle (handle : Handle) (isExclusive : Bool) : IO Unit :=
  checkFile handle (lockFile · isExclusive true)

@[export lean_io_prim_handle_try_lock] unsafe def tryLockHandle (handle : Handle) (isExclusive : Bool) : IO Bool := do
  let code ← useFile handle (lockFile · isExclusive false)
  if isLockConflict code then return false
  checkCode code
  return true

@[export lean_io_prim_handle_unlock] unsafe def unlockHandle (handle : Handle) : IO Unit := checkFile handle unlockFile
@[export lean_io_prim_handle_is_tty] def isHandleTerminal (handle : Handle) : BaseIO Bool := useFile handle isTerminal
@[export lean_io_prim_handle_flush] unsafe def flushHandle (handle : Handle) : IO Unit := checkFile handle flushFile
@[export lean_io_prim_handle_rewind] unsafe def rewindHandle (handle : Handle) : IO Unit := checkFile handle rewindFile

@[export lean_io_prim_handle_truncate] unsafe def truncateHandle (handle : Handle) : IO Unit :=
  checkFile handle truncateFile

@[export lean_io_prim_handle_read] unsafe def readHandle (handle : Handle) (capacity : USize) : IO ByteArray := do
  checkFile handle (readFile · capacity)
  takeResult

@[export lean_io_prim_handle_get_line] unsafe def readHandleLine (handle : Handle) : IO String := do
  checkFile handle readLine
  takeText

@[export lean_io_prim_handle_write] unsafe def writeHandle (handle : Handle) (data : ByteArray) : IO Unit :=
  checkFile handle (writeFile · data)

@[export lean_io_prim_handle_put_str] unsafe def writeHandleText (handle : Handle) (text : String) : IO Unit :=
  writeHandle handle text.toUTF8

@[export lean_io_realpath] unsafe def realPath (path : FilePath) : IO FilePath := do
  if (← resolvePath (← toCString path.toString)) != 0 then throw (.noFileOrDirectory path.toString 2 "")
  return ⟨← takeText⟩

@[export lean_io_remove_file] unsafe def removeFile (path : FilePath) : IO Unit := do
  checkLibuvCode (← removePath (← toCString path.toString) false) path.toString

@[export lean_io_remove_dir] unsafe def removeDir (path : FilePath) : IO Unit := do
  checkCode (← removePath (← toCString path.toString) true) path.toString

@[export lean_io_create_dir] unsafe def createDir (path : FilePath) : IO Unit := do
  checkCode (← createDirectory (← toCString path.toString)) path.toString

@[export lean_io_rename] unsafe def rename (source target : FilePath) : IO Unit := do
  let code ← renamePath (← toCString source.toString) (← toCString target.toString)
  checkCode code (source.toString ++ " and/or " ++ target.toString)

@[export lean_io_hard_link] unsafe def hardLink (source target : FilePath) : IO Unit := do
  checkLibuvCode (← linkPath (← toCString source.toString) (← toCString target.toString)) source.toString

@[export lean_chmod] unsafe def setAccessRights (path : FilePath) (mode : UInt32) : IO Unit := do
  checkCode (← changeMode (← toCString path.toString) mode) path.toString

@[export lean_io_read_dir] unsafe def readDir (path : FilePath) : IO (Array IO.FS.DirEntry) := do
  checkCode (← listDirectory (← toCString path.toString)) path.toString
  return (← takeTexts).foldl (fun entries name => entries.push ⟨path, name⟩) #[]

@[noinline] unsafe def readMetadata (path : FilePath) (shouldFollowLink : Bool) : IO IO.FS.Metadata := do
  checkLibuvCode (← getMetadata (← toCString path.toString) shouldFollowLink) path.toString
  let word := getWord (← takeResult)
  let type := if word 5 == 0 then .dir else if word 5 == 1 then .file else if word 5 == 2 then .symlink else .other
  return {
    accessed := ⟨(word 0).toInt64.toInt, (word 1).toUInt32⟩
    modified := ⟨(word 2).toInt64.toInt, (word 3).toUInt32⟩
    byteSize := word 4, type, numLinks := word 6 }

@[export lean_io_metadata] unsafe def metadata (path : FilePath) : IO IO.FS.Metadata := readMetadata path true

@[export lean_io_symlink_metadata] unsafe def symlinkMetadata (path : FilePath) : IO IO.FS.Metadata :=
  readMetadata path false

/-- Returns the directory for temporary files, as libuv chooses it. -/
unsafe def getTemporaryDirectory : BaseIO String := do
  let directory := (← ["TMPDIR", "TMP", "TEMP", "TEMPDIR"].findSomeM? getEnv).getD "/tmp"
  return if directory != "/" && directory.endsWith '/' then (directory.dropEnd 1).copy else directory

/-- Creates a temporary file or directory, and returns the file's address and the path. -/
@[noinline] unsafe def createTemporaryPath (isDirectory : Bool) : IO (USize × FilePath) := do
  let directory ← getTemporaryDirectory
  if directory.isEmpty then checkLibuvCode 2
  let pattern := directory ++ (if directory.endsWith '/' then "" else "/") ++ "tmp.XXXXXXXX"
  let result ← createTemporary (← toCString pattern) isDirectory
  checkLibuvCode (getErrorCode result)
  return (result.toUInt64.toUSize, ⟨← takeText⟩)

@[export lean_io_create_tempfile] unsafe def createTempFile : IO (Handle × FilePath) := do
  let (file, path) ← createTemporaryPath false
  return (← makeHandle file 0, path)

@[export lean_io_create_tempdir] unsafe def createTempDir : IO FilePath := return (← createTemporaryPath true).2

@[export lean_io_app_path] unsafe def appPath : IO FilePath := do
  if (← getExecutablePath) != 0 then throw (.userError "failed to locate application")
  return ⟨← takeText⟩

@[export lean_io_current_dir] unsafe def currentDir : IO FilePath := do
  if (← getDirectory) != 0 then throw (.userError "failed to retrieve current working directory")
  return ⟨← takeText⟩

@[export lean_io_process_get_current_dir] unsafe def getCurrentDir : IO FilePath := do
  checkCode (← getDirectory)
  return ⟨← takeText⟩

@[export lean_io_process_set_current_dir] unsafe def setCurrentDir (path : FilePath) : IO Unit := do
  checkCode (← changeDirectory (appendCString .empty path.toString)) path.toString

end RcoptLean
