#include "vmm/linux/files/private_files.hpp"

#include <dirent.h>
#include <sys/sendfile.h>

#include "base/embedded.hpp"
#include "base/error.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/resolver.hpp"
#include "vmm/linux/files/system_reports.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/process.hpp"

namespace cordon::vmm {
namespace {

CORDON_EMBEDDED(guest_extension)
CORDON_EMBEDDED(guest_python)
CORDON_EMBEDDED(libc_shortcuts)

// The cell's working directory is the root of the private file system.
std::string relative(const std::string& path) { return "." + path; }

void make_folders(const std::string& path) {
  for (std::size_t end = 0; end != path.npos;) {
    end = path.find('/', end + 1);
    ::mkdir(relative(path.substr(0, end)).c_str(), 0755);
  }
}

// Each of these two appears whole, since another thread may be about to open it.
std::string draft_name() { return "proc/.draft" + std::to_string(::gettid()); }

void put_file(const std::string& path, std::string_view content) {
  const std::string draft = draft_name();
  const Fd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0444));
  const bool whole = ::write(file.get(), content.data(), content.size()) == std::ssize(content);
  whole ? ::rename(draft.c_str(), relative(path).c_str()) : ::unlink(draft.c_str());
}

void put_link(const std::string& path, const Result<std::string>& target) {
  const std::string draft = draft_name();
  if (!target || ::symlink((*target).c_str(), draft.c_str()) < 0) {
    ::unlink(relative(path).c_str());
    return;
  }
  ::rename(draft.c_str(), relative(path).c_str());
}

void provide(const ProvidedFile& file) {
  const std::string attempt = "give the guest " + file.name;
  const Fd copy(check(
      ::open(("run/cordon/" + file.name).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444), attempt));
  off_t copied = 0;
  while (check(::sendfile(copy.get(), file.content.get(), &copied, INT_MAX), attempt,
               "raise the disk limit") > 0) {
  }
}

void empty_folder(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(relative(path).c_str()), ::closedir);
  while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
    ::unlinkat(::dirfd(folder.get()), entry->d_name, entry->d_type == DT_DIR ? AT_REMOVEDIR : 0);
  }
}

Result<std::string> descriptor_target(Thread& thread, GuestFd fd) {
  const FileRef file = TRY(thread.file(fd));
  const Result<Place> place = place_of(*file);
  return place ? guest_name(*place) : read_link(AT_FDCWD, pinned_path(file->fd()));
}

void synthesise_process(Thread& thread, const std::string& folder, const std::string& path) {
  const auto wanted = [&](const std::string& name) {
    return path == folder || is_within(path, folder + name);
  };
  make_folders(folder + "/fd");
  if (wanted("/exe")) put_link(folder + "/exe", thread.process().program.path);
  if (wanted("/cwd")) put_link(folder + "/cwd", working_directory(thread));
  for (const Report& report : process_reports()) {
    if (wanted(report.path)) put_file(folder + report.path, report.write());
  }
  if (wanted("/task")) {
    empty_folder(folder + "/task");
    for (const pid_t id : thread.process().thread_ids()) make_folders(folder + "/task/" + std::to_string(id));
  }
  const std::string links = folder + "/fd/";
  if (path.starts_with(links)) {
    const int number = std::atoi(path.c_str() + links.size());
    put_link(links + std::to_string(number), descriptor_target(thread, GuestFd{number}));
  } else if (wanted("/fd")) {
    empty_folder(links);
    for (const GuestFd fd : thread.state().descriptors.numbers()) {
      put_link(links + std::to_string(static_cast<int>(fd)), descriptor_target(thread, fd));
    }
  }
}

void synthesise_devices() {
  for (const char* name : {"null", "zero", "full", "random", "urandom"})
    put_file(std::string("/dev/") + name, "");
  for (const auto& [path, target] : kDescriptorLinks) put_link(path, std::string(target));
}

}  // namespace

void place_private_folders() {
  for (const char* folder :
       {"tmp", "output", "input", "proc", "dev", "dev/shm", "run", "run/cordon", "home", kMemoryFolder + 1}) {
    check(::mkdir(folder, 0755), "create a private folder");
  }
  check(::mkdir(relative(kGuestHome).c_str(), 0700), "create a private folder");
}

void place_start_files() {
  // The folders above a mount list it, and can be passed through.
  for (const Mount& mount : cell.start.mounts) {
    if (mount.guest != "/input" && mount.guest != "/output") make_folders(mount.guest);
  }
  for (const ProvidedFile& file : std::exchange(cell.start.files, {})) provide(file);
  if (!cell.start.saves_template()) return;
  for (const auto& [name, content] :
       {std::pair("_cordon.abi3.so", guest_extension()), std::pair("guest.zip", guest_python()),
        std::pair("libc_shortcuts.so", libc_shortcuts())}) {
    provide({name, sealed_memory_file(name, content)});
  }
}

Result<Fd> create_memory_file() {
  return own(host_call(SYS_openat, AT_FDCWD, kMemoryFolder + 1, O_TMPFILE | O_RDWR, 0777));
}

void synthesise(Thread& thread, const std::string& path) {
  if (const std::string folder = "/proc/" + std::to_string(::getpid()); is_within(path, folder)) {
    synthesise_process(thread, folder, path);
  } else if (is_within(path, "/dev")) {
    if (!read_link(AT_FDCWD, "dev/stderr")) synthesise_devices();
  } else if (const auto* code = std::get_if<Code>(&cell.start.task); code && path == kActionScript) {
    put_file(path, code->source);
  }
  for (const Report& report : system_reports()) {
    if (!is_within(report.path, path)) continue;
    make_folders(report.path.substr(0, report.path.rfind('/')));
    put_file(report.path, report.write());
  }
}

}  // namespace cordon::vmm
