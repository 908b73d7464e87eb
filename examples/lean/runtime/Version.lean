/-! The constants that describe the toolchain. Each has the value that it has in the `lean` that elaborates this file. -/
namespace RcoptLean

open Lean

local macro "version_major%" : term => pure (quote version.major)
local macro "version_minor%" : term => pure (quote version.minor)
local macro "version_patch%" : term => pure (quote version.patch)
local macro "is_release%" : term => pure (quote version.isRelease)
local macro "special_description%" : term => pure (quote version.specialDesc)
local macro "git_hash%" : term => pure (quote githash)
local macro "is_stage0%" : term => pure (quote (Internal.isStage0 ()))
local macro "has_llvm_backend%" : term => pure (quote (Internal.hasLLVMBackend ()))
local macro "target%" : term => pure (quote System.Platform.target)
local macro "is_macos%" : term => pure (quote System.Platform.isOSX)

@[export lean_version_get_major] def getMajorVersion (_ : Unit) : Nat := version_major%
@[export lean_version_get_minor] def getMinorVersion (_ : Unit) : Nat := version_minor%
@[export lean_version_get_patch] def getPatchVersion (_ : Unit) : Nat := version_patch%
@[export lean_version_get_is_release] def isRelease (_ : Unit) : Bool := is_release%
@[export lean_version_get_special_desc] def getSpecialDescription (_ : Unit) : String := special_description%
@[export lean_get_githash] def getGitHash (_ : Unit) : String := git_hash%
@[export lean_internal_is_stage0] def isStage0 (_ : Unit) : Bool := is_stage0%
@[export lean_internal_has_llvm_backend] def hasLlvmBackend (_ : Unit) : Bool := has_llvm_backend%
@[export lean_system_platform_target] def getTarget (_ : Unit) : String := target%
@[export lean_system_platform_osx] def isMacOs (_ : Unit) : Bool := is_macos%

end RcoptLean
