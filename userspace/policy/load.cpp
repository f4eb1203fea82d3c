// Finds and reads the files of a policy.
#include <algorithm>
#include <deque>
#include <filesystem>
#include <functional>
#include <utility>

#include "userspace/common/text.hpp"
#include "userspace/policy/host_paths.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

std::string join_diagnostics(const std::vector<Diagnostic>& diagnostics) {
  std::string text;
  for (const Diagnostic& diagnostic : diagnostics)
    text.append(text.empty() ? "" : "\n").append(diagnostic.text());
  return text;
}

// So that a file has one hash, however an editor saved it.
std::string clean_text(std::string_view text) {
  text = without_byte_order_mark(text);
  std::string clean;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with("\r\n")) clean += text[i];
  }
  if (!clean.ends_with('\n')) clean += '\n';
  return clean;
}

std::string without_links(const std::string& path) {
  std::error_code error;
  const std::string real = std::filesystem::canonical(path, error);
  return error ? path : real;
}

// Relative to the file itself, wherever a link to it lies.
std::string beside_file(const std::string& file, const std::string& name) {
  std::error_code ignored;
  const std::filesystem::path path = std::filesystem::is_symlink(file, ignored) ? without_links(file) : file;
  return path.parent_path() / name;
}

// By the modes alone, and leaving groups out.
bool is_open_to(uid_t user, const std::string& path, const struct stat& file) {
  if (file.st_uid == user) return true;
  for (std::string folder = without_links(path); folder != "/" && folder.starts_with('/');) {
    struct stat status {};
    folder = parent_of(folder);
    if (::stat(folder.c_str(), &status) < 0) return false;
    if (status.st_uid != user && !(status.st_mode & S_IXOTH)) return false;
  }
  return file.st_mode & S_IROTH;
}

// An include must neither hand a file's authority to somebody else, nor lend its owner the rights of the
// process that reads it, whose errors and log quote the text. Throws Error.
void require_trust(const std::string& path, const struct stat& file, const struct stat& includer) {
  const std::string attempt = "cannot include " + path + ": ";
  const auto is_trusted = [](uid_t user) { return user == 0 || user == ::geteuid(); };
  if (!is_trusted(file.st_uid) && file.st_uid != includer.st_uid)
    throw Error(attempt + "it belongs to uid " + std::to_string(file.st_uid) +
                ", who does not own this file");
  if (file.st_mode & ~includer.st_mode & S_IWOTH) throw Error(attempt + "every user may write it");
  if (!is_trusted(includer.st_uid) && !is_open_to(includer.st_uid, path, file))
    throw Error(attempt + "uid " + std::to_string(includer.st_uid) + ", who owns this file, may not read it");
}

std::vector<std::string> list_ceilings(const std::string& folder, std::error_code& error) {
  std::vector<std::string> paths;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    // A Kubernetes volume keeps its versions in folders named ..data and the like.
    if (!entry->path().filename().string().starts_with("..")) paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

// Holds the files of one policy until all are read, so that every error is reported at once.
class Loader {
 public:
  void add_text(Role role, std::string name, std::string_view text) {
    if (text.size() > kMaxFileSize)
      return errors_.push_back({name, 0, 0, "it is larger than the limit of 1 MiB"});
    add({{.role = role, .name = std::move(name), .text = clean_text(text)}, role});
  }

  void add_sources(const Sources& sources) {
    if (!sources.system_ceilings.empty()) add_ceiling_folder(sources.system_ceilings);
    for (const std::string& path : sources.ceilings) add_file(Role::kCeiling, path);
    for (const std::string& path : sources.policies) add_file(Role::kPolicy, path);
  }

  // Returns the path of each file that it tried to include.
  std::vector<std::string> add_includes() {
    for (std::size_t i = 0, given = files_.size(); i < given; ++i) follow_includes(files_[i]);
    return std::move(included_);
  }

  std::shared_ptr<const Policy> finish(Occasion occasion,
                                       std::vector<std::shared_ptr<const Layer>> layers = {}) {
    add_includes();
    if (!errors_.empty()) throw InvalidPolicy(std::move(errors_));
    std::vector<std::string> names;
    names.reserve(files_.size());
    for (const File& file : files_) names.push_back(file.layer.name);
    for (File& file : files_) {
      Layer& layer = file.layer;
      if (!layer.path.empty() && std::ranges::count(names, layer.name) > 1) layer.name = layer.path;
      layers.push_back(std::make_shared<const Layer>(std::move(layer)));
    }
    return std::make_shared<const Policy>(std::move(layers), std::move(occasion));
  }

 private:
  struct File {
    Layer layer;
    Role given_as;  // its own report_only may make the layer a trial
    struct stat status {};
    bool is_followed = false;
  };

  // Throws Error.
  static File read(Role role, const std::string& path) {
    File file{{.role = role, .name = path.substr(path.rfind('/') + 1), .path = path, .top_file = path}, role};
    const std::string text = read_small_file(path, &file.status);
    // A failed copy or a save in progress looks like this, and must not lift the ceiling.
    if (role == Role::kCeiling && text.empty() && S_ISREG(file.status.st_mode))
      throw Error("the ceiling " + path + " is empty; write `version = 1` in it if it is to bound nothing");
    file.layer.text = clean_text(text);
    return file;
  }

  File& add(File file) {
    std::ranges::move(parse_layer(file.layer), std::back_inserter(errors_));
    return files_.emplace_back(std::move(file));
  }

  void add_file(Role role, const std::string& path) {
    const auto is_same = [&](const File& file) { return file.given_as == role && file.layer.path == path; };
    if (std::ranges::any_of(files_, is_same)) return;
    try {
      add(read(role, path));
    } catch (const Error& error) {
      errors_.push_back({.message = error.what()});
    }
  }

  void follow_includes(File& file) {
    if (std::exchange(file.is_followed, true)) return;
    includers_.push_back(&file);
    for (const auto& [name, at] : file.layer.includes) {
      if (is_past_limit_) break;
      try {
        follow_includes(include(file, name));
      } catch (const Error& error) {
        errors_.push_back(file.layer.diagnostic(at, error.what()));
      }
    }
    includers_.pop_back();
  }

  // An included file is one more layer in its includer's role, so a ceiling's can only restrict. Throws
  // Error.
  File& include(const File& includer, const std::string& name) {
    if (includer.layer.path.empty()) throw Error("only a file can include another");
    const std::string path = beside_file(includer.layer.path, name);
    if (std::ranges::count(included_, path) == 0) included_.push_back(path);
    is_past_limit_ = included_.size() > kMostIncludedFiles;
    if (is_past_limit_) throw Error("the policy and its ceilings include more than 64 files");
    struct stat status {};
    check(::stat(path.c_str(), &status), "include " + path);
    if (!S_ISREG(status.st_mode)) throw Error("cannot include " + path + ": it is not a regular file");
    require_trust(path, status, includer.status);

    const auto is_same = [&](const File& file) {
      return file.status.st_dev == status.st_dev && file.status.st_ino == status.st_ino;
    };
    if (std::ranges::any_of(includers_, [&](const File* file) { return is_same(*file); }))
      throw Error("cannot include " + path + ": it includes this file");
    const Role role = includer.layer.role;
    for (File& file : files_) {
      if (is_same(file) && file.given_as == role) return file;
    }
    if (includers_.size() > kDeepestInclude) throw Error("the includes nest more than 8 deep");
    File file = read(role, path);
    if (!is_same(file)) throw Error("cannot include " + path + ": it was replaced meanwhile");
    file.layer.top_file = includer.layer.top_file;
    return add(std::move(file));
  }

  void add_ceiling_folder(const std::string& folder) {
    std::error_code error;
    const std::vector<std::string> paths = list_ceilings(folder, error);
    std::error_code ignored;
    const bool absent =
        error == std::errc::no_such_file_or_directory && !std::filesystem::is_symlink(folder, ignored);
    if (error && !absent)
      errors_.push_back({.message = "cannot list the ceilings in " + folder + ": " + error.message()});
    for (const std::string& path : paths) add_file(Role::kCeiling, path);
  }

  std::deque<File> files_;
  std::vector<const File*> includers_;  // of the file that is being included, outermost first
  std::vector<std::string> included_;
  bool is_past_limit_ = false;
  std::vector<Diagnostic> errors_;
};

}  // namespace

InvalidPolicy::InvalidPolicy(std::vector<Diagnostic> diagnostics)
    : Error(join_diagnostics(diagnostics)), diagnostics_(std::move(diagnostics)) {}

std::shared_ptr<const Policy> load(const Sources& sources, Occasion occasion) {
  Loader loader;
  loader.add_sources(sources);
  return loader.finish(std::move(occasion));
}

std::vector<std::string> system_ceiling_files() {
  std::error_code reported_by_load;
  return list_ceilings(Sources().system_ceilings, reported_by_load);
}

std::vector<std::string> included_files(const Sources& sources) {
  // A pipe can be read only once.
  Sources files = sources;
  for (auto* paths : {&files.policies, &files.ceilings}) std::erase_if(*paths, std::not_fn(is_file));
  Loader loader;
  loader.add_sources(files);
  return loader.add_includes();
}

std::shared_ptr<const Policy> load_text(const std::vector<std::string>& policies,
                                        const std::vector<std::string>& ceilings, Occasion occasion) {
  Loader loader;
  for (const auto& [role, texts] :
       {std::pair(Role::kPolicy, &policies), std::pair(Role::kCeiling, &ceilings)}) {
    for (std::size_t i = 0; i < texts->size(); ++i) {
      loader.add_text(role, std::string(role_name(role)) + std::to_string(i + 1) + ".toml", (*texts)[i]);
    }
  }
  return loader.finish(std::move(occasion));
}

std::shared_ptr<const Policy> narrow(const Policy& base, std::string_view ceiling_toml,
                                     const std::string& name) {
  Loader loader;
  loader.add_text(Role::kCeiling, name, ceiling_toml);
  auto narrowed = loader.finish({base.occasion().uid, base.occasion().account}, base.layers());
  // The interpreter brings grants of its own.
  if (narrowed->python().interpreter != base.python().interpreter) {
    throw InvalidPolicy({{name, 0, 0, "it cannot choose another python.interpreter"}});
  }
  return narrowed;
}

}  // namespace cordon::policy
