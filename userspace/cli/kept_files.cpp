#include "userspace/cli/kept_files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <set>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/path.hpp"
#include "userspace/cli/options.hpp"
#include "userspace/common/ids.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/output_folder.hpp"

namespace cordon::cli {
namespace {

constexpr std::size_t kMostKeptFolders = 100;

// Their names are ids, and so sort by age. Whatever else is there, or behind a link to there, is not ours.
void remove_oldest_folders(const std::filesystem::path& parent) {
  std::set<std::filesystem::path> folders;
  for (const auto& entry : std::filesystem::directory_iterator(parent))
    if (is_id(entry.path().filename().native())) folders.insert(entry.path());
  std::error_code ignored;  // another command may be removing the same one
  for (; folders.size() >= kMostKeptFolders; folders.erase(folders.begin()))
    std::filesystem::remove_all(*folders.begin(), ignored);
}

std::string new_kept_folder() {
  const std::string parent = controller::kept_output_folder();
  if (parent.empty()) throw Error("neither XDG_STATE_HOME nor HOME is set");
  std::filesystem::create_directories(parent);
  remove_oldest_folders(parent);
  std::string folder = join_path(parent, new_id());
  check(::mkdir(folder.c_str(), 0700), "create " + folder);
  return folder;
}

// Name by name, since a guest's tree can be deeper than a path may be long.
void save_returned_file(const std::string& folder, std::string_view path, std::string_view content) {
  const std::string attempt = "save " + shorten(path, 256);
  const std::vector<std::string_view> names = split_path(path);
  if (names.size() < 2 || std::ranges::count(names, "..") != 0) throw Error("cannot " + attempt);
  Fd at(check(::open(folder.c_str(), O_PATH | O_CLOEXEC), attempt));
  for (std::size_t i = 1; i + 1 < names.size(); ++i) {
    const std::string name(names[i]);
    if (::mkdirat(at.get(), name.c_str(), 0700) < 0 && errno != EEXIST) throw_errno(attempt);
    at.reset(check(::openat(at.get(), name.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC), attempt));
  }
  const Fd file(check(
      ::openat(at.get(), std::string(names.back()).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
      attempt));
  write_all(file.get(), content, path);
}

}  // namespace

bool ask_for_private_files(controller::ActionRequest& request) {
  request.file_content = request.files_optional = request.output.empty() && request.session.empty();
  return request.files_optional;
}

void keep_private_files(const controller::ActionResult& result) {
  constexpr std::string_view kRemedy = "; run it with --output DIR to keep all that it writes";
  const auto has_content = [](const controller::ResultFile& file) { return file.content.has_value(); };
  if (const auto count = std::ranges::count_if(result.files, has_content)) {
    try {
      const std::string folder = new_kept_folder();
      for (const controller::ResultFile& file : result.files)
        if (file.content) save_returned_file(folder, file.path, *file.content);
      print_notice(fmt::format("kept {} from /output in {}", counted(count, "file"), folder));
    } catch (const std::exception& error) {
      print_notice(fmt::format("files in /output were not kept: {}{}", error.what(), kRemedy));
    }
  }
  if (!result.files_truncated) return;
  const auto first = std::ranges::find_if_not(result.files, has_content);
  const auto others = std::count_if(first, result.files.end(), std::not_fn(has_content)) - 1;
  print_notice(
      first == result.files.end()
          ? fmt::format("not kept: the rest of /output, which has too many files or levels{}", kRemedy)
          : fmt::format("not kept, being past the output limit: {}{}{}", shorten(first->path, 256),
                        others ? fmt::format(" and {} more", others) : "", kRemedy));
}

}  // namespace cordon::cli
