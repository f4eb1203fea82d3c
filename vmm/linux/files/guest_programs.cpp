#include "vmm/linux/files/guest_programs.hpp"

#include "base/embedded.hpp"
#include "base/path.hpp"
#include "vmm/guest/places.hpp"
#include "vmm/linux/files/synthetic_files.hpp"

namespace cordon::vmm {
namespace {

CORDON_EMBEDDED(tool_command)
CORDON_EMBEDDED(node_action_js)
CORDON_EMBEDDED(node_hooks_js)
CORDON_EMBEDDED(node_package_json)
CORDON_EMBEDDED(node_tools_js)
CORDON_EMBEDDED(node_typescript_js)

void put_once(std::string_view folder, std::string_view name, std::string_view content, mode_t mode) {
  const std::string path = std::string(folder).append("/").append(name);
  if (is_placed(path)) return;
  make_folders(std::string(folder));
  put_file(path, content, mode);
}

}  // namespace

bool synthesise_guest_programs(const std::string& path) {
  if (is_within(path, kGuestCommandFolder)) {
    for (const std::string_view name : kGuestCommands)
      put_once(kGuestCommandFolder, name, tool_command(), 0555);
    return true;
  }
  if (!is_within(path, kGuestNodeFolder)) return false;
  for (const auto& [name, content] :
       {std::pair("action.js", node_action_js()), std::pair("hooks.js", node_hooks_js()),
        std::pair("package.json", node_package_json()), std::pair("tools.js", node_tools_js()),
        std::pair("typescript.js", node_typescript_js())}) {
    put_once(kGuestNodeFolder, name, content, 0444);
  }
  return true;
}

}  // namespace cordon::vmm
