#include "vmm/linux/files/private_files.hpp"

#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/embedded.hpp"
#include "base/error.hpp"
#include "base/path.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/etc_files.hpp"
#include "vmm/linux/files/guest_programs.hpp"
#include "vmm/linux/files/private_room.hpp"
#include "vmm/linux/files/process_folders.hpp"
#include "vmm/linux/files/standard_input.hpp"
#include "vmm/linux/files/synthetic_files.hpp"
#include "vmm/linux/files/system_reports.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

CORDON_EMBEDDED(guest_extension)
CORDON_EMBEDDED(guest_python)

void provide(const ProvidedFile& file) {
  const std::string attempt = "give the guest " + file.name;
  const Fd copy(check(
      ::open(("run/cordon/" + file.name).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444), attempt));
  off_t copied = 0;
  while (check(::sendfile(copy.get(), file.content.get(), &copied, INT_MAX), attempt,
               "raise the disk limit") > 0) {
  }
}

void synthesise_devices() {
  for (const char* name : {"null", "zero", "full", "random", "urandom", "tty"})
    put_file(std::string("/dev/") + name, "");
  make_folders("/dev/pts");
  for (const auto& [path, target] : kDescriptorLinks) put_link(path, std::string(target));
}

// A folder only lists its reports: some cost a look at every process.
void synthesise_system(const std::string& path) {
  for (const Report& report : system_reports()) {
    if (!is_within(report.path, path)) continue;
    make_folders(parent_of(report.path));
    report.path == path ? put_file(path, report.write()) : put_placeholder(report.path);
  }
}

}  // namespace

void place_private_folders() {
  for (const char* folder :
       {"tmp", "output", "input", "proc", "dev", "dev/shm", "run", "run/cordon", "home", kMemoryFolder + 1}) {
    check(::mkdir(folder, 0755), "create a private folder");
  }
  check(::mkdir(kGuestHome + 1, 0700), "create a private folder");
}

void place_start_files() {
  // The folders above a mount list it, and can be passed through.
  for (const Mount& mount : cell.start.mounts) {
    if (mount.guest != "/input" && mount.guest != "/output") make_folders(mount.guest);
  }
  for (const ProvidedFile& file : std::exchange(cell.start.files, {})) provide(file);
  if (!cell.start.saves_template()) return;
  for (const auto& [name, content] :
       {std::pair("_cordon.abi3.so", guest_extension()), std::pair("guest.zip", guest_python())}) {
    provide({name, sealed_memory_file(name, content)});
  }
}

Result<Fd> create_memory_file() {
  TRY(require_private_inode());
  return own(host_call(SYS_openat, AT_FDCWD, kMemoryFolder + 1, O_TMPFILE | O_RDWR, 0777));
}

void synthesise(Thread& thread, const std::string& path) {
  if (is_within(path, "/dev")) {
    if (!read_link(AT_FDCWD, "dev/stderr")) synthesise_devices();
  } else if (const auto* code = std::get_if<Code>(&cell.start.task); code && path == kActionScript) {
    put_file(path, code->source);
  } else if (is_own_etc_file(path)) {
    synthesise_etc_file(path);
  } else if (path == kInputFile) {
    synthesise_input_file();
  } else if (!synthesise_guest_programs(path)) {
    synthesise_processes(thread, path);
    synthesise_system(path);
  }
}

}  // namespace cordon::vmm
