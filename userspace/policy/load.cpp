// Finds and reads the files of a policy.
#include <algorithm>
#include <filesystem>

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
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::string clean;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!text.substr(i).starts_with("\r\n")) clean += text[i];
  }
  if (!clean.ends_with('\n')) clean += '\n';
  return clean;
}

// Holds the files of one policy until all are read, so that every error is reported at once.
class Loader {
 public:
  void add_text(Role role, std::string name, std::string_view text, std::string path = {}) {
    if (text.size() > kMaxFileSize)
      return errors_.push_back({name, 0, 0, "it is larger than the limit of 1 MiB"});
    pending_.push_back(
        {.role = role, .name = std::move(name), .path = std::move(path), .text = clean_text(text)});
  }

  void add_file(Role role, const std::string& path) {
    const auto is_same = [&](const Layer& layer) { return layer.role == role && layer.path == path; };
    if (std::ranges::any_of(pending_, is_same)) return;
    try {
      const std::string text = read_small_file(path);
      // A failed copy or a save in progress looks like this, and must not lift the ceiling.
      if (role == Role::kCeiling && text.empty() && is_file(path)) {
        throw Error("the ceiling " + path + " is empty; write `version = 1` in it if it is to bound nothing");
      }
      add_text(role, path.substr(path.rfind('/') + 1), text, path);
    } catch (const Error& error) {
      errors_.push_back({.message = error.what()});
    }
  }

  void add_ceiling_folder(const std::string& folder) {
    std::error_code error;
    std::vector<std::string> paths;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      // A Kubernetes volume keeps its versions in folders named ..data and the like.
      if (!entry->path().filename().string().starts_with("..")) paths.push_back(entry->path());
    }
    std::error_code ignored;
    const bool absent =
        error == std::errc::no_such_file_or_directory && !std::filesystem::is_symlink(folder, ignored);
    if (error && !absent)
      errors_.push_back({.message = "cannot list the ceilings in " + folder + ": " + error.message()});
    std::ranges::sort(paths);
    for (const std::string& path : paths) add_file(Role::kCeiling, path);
  }

  std::shared_ptr<const Policy> finish(std::vector<std::shared_ptr<const Layer>> layers = {}) {
    std::vector<std::string> names;
    names.reserve(pending_.size());
    for (const Layer& layer : pending_) names.push_back(layer.name);
    for (Layer& layer : pending_) {
      if (!layer.path.empty() && std::ranges::count(names, layer.name) > 1) layer.name = layer.path;
      std::ranges::move(parse_layer(layer), std::back_inserter(errors_));
      layers.push_back(std::make_shared<const Layer>(std::move(layer)));
    }
    if (!errors_.empty()) throw InvalidPolicy(std::move(errors_));
    return std::make_shared<const Policy>(std::move(layers));
  }

 private:
  std::vector<Layer> pending_;
  std::vector<Diagnostic> errors_;
};

}  // namespace

InvalidPolicy::InvalidPolicy(std::vector<Diagnostic> diagnostics)
    : Error(join_diagnostics(diagnostics)), diagnostics_(std::move(diagnostics)) {}

std::shared_ptr<const Policy> load(const Sources& sources) {
  Loader loader;
  if (!sources.system_ceilings.empty()) loader.add_ceiling_folder(sources.system_ceilings);
  for (const std::string& path : sources.ceilings) loader.add_file(Role::kCeiling, path);
  for (const std::string& path : sources.policies) loader.add_file(Role::kPolicy, path);
  return loader.finish();
}

std::shared_ptr<const Policy> load_text(const std::vector<std::string>& policies,
                                        const std::vector<std::string>& ceilings) {
  Loader loader;
  for (const auto& [role, texts] :
       {std::pair(Role::kPolicy, &policies), std::pair(Role::kCeiling, &ceilings)}) {
    for (std::size_t i = 0; i < texts->size(); ++i) {
      loader.add_text(role, std::string(role_name(role)) + std::to_string(i + 1) + ".toml", (*texts)[i]);
    }
  }
  return loader.finish();
}

std::shared_ptr<const Policy> narrow(const Policy& base, std::string_view ceiling_toml,
                                     const std::string& name) {
  Loader loader;
  loader.add_text(Role::kCeiling, name, ceiling_toml);
  auto narrowed = loader.finish(base.layers());
  // The interpreter brings grants of its own.
  if (narrowed->python().interpreter != base.python().interpreter) {
    throw InvalidPolicy({{name, 0, 0, "it cannot choose another python.interpreter"}});
  }
  return narrowed;
}

}  // namespace cordon::policy
