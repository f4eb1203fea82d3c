// The runtimes that a request can name as the language of its code.
#include "base/error.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/runtime.hpp"

namespace cordon::controller {

const Runtime& find_language(std::string_view name) {
  std::string known;
  for (const Runtime* runtime : {&kPythonRuntime, &kBashRuntime, &kJavaScriptRuntime, &kTypeScriptRuntime}) {
    if (runtime->name == name) return *runtime;
    known.append(known.empty() ? "" : ", ").append(runtime->name);
  }
  throw Error("unknown language \"" + shorten(name, 64) + "\"; the languages are: " + known);
}

}  // namespace cordon::controller
