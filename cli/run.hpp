// `warpverbs run -- PROGRAM`.
#pragma once

namespace wv::cli {

/// Becomes the program, with the drop-in preloaded. `command` ends with a null pointer. If the
/// program cannot run, this says why and returns a shell's exit status: 127 if it was not found,
/// and otherwise 126. Throws `Error` for a bad setting, or if the drop-in is missing.
int run_program(char* const* command);

}  // namespace wv::cli
