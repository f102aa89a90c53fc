#include "run_preload.hpp"

#include <fcntl.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "base/fail.hpp"
#include "base/file_descriptor.hpp"

namespace wv::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVerbs = "libibverbs.so.1";
constexpr std::array kLibraries = {kVerbs, "libibverbs.so", "librdmacm.so.1", "librdmacm.so",
                                   "libwarpverbs-overlay.so"};
constexpr const char* kThisProgram = "/proc/self/exe";

fs::path find_drop_in() {
  std::error_code error;
  const fs::path prefix = fs::read_symlink(kThisProgram, error).parent_path().parent_path();
  if (error) base::fail("cannot read {}: {}; mount /proc", kThisProgram, error.message());
  for (const char* libraries : {"lib", "lib64", "lib/" WARPVERBS_LIBRARY_ARCHITECTURE}) {
    fs::path folder = prefix / libraries / "warpverbs";
    if (fs::exists(folder / kVerbs, error)) return folder;
  }
  base::fail(
      "{} is missing. Keep the lib folder beside bin; if it was never built, install "
      "libibverbs-dev and librdmacm-dev, and build again.",
      (prefix / "lib/warpverbs" / kVerbs).string());
}

// The loader splits the list at spaces and colons and expands dollars, and has no escape.
bool fits_preload(std::string_view path) { return path.find_first_of(" :$") == std::string::npos; }

// Whoever can write to this folder chooses the code that the program runs.
bool make_own_folder(const fs::path& folder) {
  ::mkdir(folder.c_str(), S_IRWXU | S_IXGRP | S_IXOTH);
  struct stat status {};
  return ::lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// A link, since it must serve children that close their descriptors or outlive this process.
// Every run from one folder shares it.
fs::path plain_name_for(const fs::path& folder) {
  const std::array<const char*, 4> places = {::secure_getenv("XDG_RUNTIME_DIR"),
                                             ::secure_getenv("TMPDIR"), "/tmp", "/dev/shm"};
  for (const char* place : places) {
    if (place == nullptr || *place != '/' || !fits_preload(place)) continue;
    const fs::path own = fs::path(place) / fmt::format("warpverbs-{}", ::geteuid());
    if (!make_own_folder(own)) continue;
    fs::path link = own / fmt::format("{:016x}", fs::hash_value(folder));
    std::error_code error;
    fs::create_directory_symlink(folder, link, error);
    if (fs::read_symlink(link, error) == folder) return link;
  }
  base::fail(
      "LD_PRELOAD cannot hold the space, colon or dollar in {}, and there is nowhere to make a "
      "link to it. Move it, or set TMPDIR to a folder that you can write to.",
      folder.string());
}

template <class Record>
std::optional<Record> read_record(const base::FileDescriptor& file, std::uint64_t offset) {
  Record record{};
  if (::pread(file.get(), &record, sizeof record, static_cast<off_t>(offset)) != sizeof record) {
    return std::nullopt;
  }
  return record;
}

base::FileDescriptor open_to_read(const fs::path& path) {
  return base::FileDescriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

bool is_static(const base::FileDescriptor& file, const ElfW(Ehdr) & header) {
  for (std::uint64_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = read_record<ElfW(Phdr)>(file, header.e_phoff + i * header.e_phentsize);
    // A damaged file is for the kernel to refuse.
    if (!segment || segment->p_type == PT_INTERP) return false;
  }
  return header.e_phnum > 0;
}

bool gains_privileges(const fs::path& program) {
  struct stat status {};
  struct statvfs mount {};
  if (::stat(program.c_str(), &status) != 0 || ::statvfs(program.c_str(), &mount) != 0 ||
      (mount.f_flag & ST_NOSUID) != 0 || ::prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
    return false;
  }
  return ((status.st_mode & S_ISUID) != 0 && status.st_uid != ::getuid()) ||
         ((status.st_mode & S_ISGID) != 0 && status.st_gid != ::getgid()) ||
         (::getuid() != 0 && ::getxattr(program.c_str(), "security.capability", nullptr, 0) > 0);
}

}  // namespace

std::vector<std::string> libraries_to_preload() {
  const fs::path folder = find_drop_in();
  const fs::path plain = fits_preload(folder.native()) ? folder : plain_name_for(folder);
  std::vector<std::string> paths;
  for (const char* library : kLibraries) {
    if (::access((folder / library).c_str(), R_OK) != 0) {
      base::fail("cannot read {}: {}. Build or copy the whole of that folder.",
                 (folder / library).string(), base::error_text());
    }
    paths.push_back(plain / library);
  }
  return paths;
}

std::optional<std::string> why_not_preloadable(const fs::path& program) {
  const base::FileDescriptor file = open_to_read(program);
  const auto header = read_record<ElfW(Ehdr)>(file, 0);
  const bool is_elf = header && std::memcmp(header->e_ident, ELFMAG, SELFMAG) == 0;
  if (file && !is_elf) return std::nullopt;  // A script.
  if (gains_privileges(program)) {
    return "it is set-uid, set-gid or has capabilities, so the loader would ignore the drop-in. "
           "Run a plain copy, or change user first: sudo warpverbs run -- PROGRAM.";
  }
  if (!is_elf) return std::nullopt;

  const auto ours = read_record<ElfW(Ehdr)>(open_to_read(kThisProgram), 0);
  if (ours && (ours->e_ident[EI_CLASS] != header->e_ident[EI_CLASS] ||
               ours->e_machine != header->e_machine)) {
    return "it was built for another processor or word size than the drop-in.";
  }
  // The loader itself names no interpreter either.
  const std::string name = program.filename();
  if (is_static(file, *header) && !name.starts_with("ld-") && !name.starts_with("ld.so")) {
    return "it is statically linked, so its libibverbs cannot be replaced. Link it dynamically. "
           "If it only starts other programs, use: warpverbs run -- env PROGRAM.";
  }
  return std::nullopt;
}

}  // namespace wv::cli
