#include "userspace/enforce/hooks.hpp"

#include <bpf/btf.h>

#include <map>
#include <string>

#include "base/error.hpp"

namespace cordon::enforce {
namespace {

struct Hook {
  std::string_view name;
  std::string_view parameters;  // the leading ones, as parameters_of() writes them
  bool optional = false;        // a kernel without it sends these calls through another hook
  std::string_view variant;     // the program for when an id map comes first
};

constexpr Hook kHooks[] = {
    {"file_open", "file "},
    {"file_free_security", "file "},
    {"mmap_file", "file # # # "},
    {"bprm_check_security", ""},
    {"userns_create", ""},
    {"path_mknod", "path dentry # "},
    {"path_mkdir", "path dentry "},
    {"path_symlink", "path dentry "},
    {"path_unlink", "path dentry "},
    {"path_rmdir", "path dentry "},
    {"path_link", "dentry path dentry "},
    {"path_rename", "path dentry path dentry # "},
    {"path_truncate", "path "},
    {"path_notify", "path "},
    {"path_chmod", "path "},
    {"path_chown", "path "},
    {"inode_getattr", "path "},
    {"inode_setattr", "dentry iattr ", false, "inode_setattr_idmap"},
    {"inode_getxattr", "dentry "},
    {"inode_listxattr", "dentry "},
    {"inode_setxattr", "idmap dentry "},
    {"inode_removexattr", "idmap dentry "},
    {"inode_get_acl", "idmap dentry ", true},
    {"inode_set_acl", "idmap dentry ", true},
    {"inode_remove_acl", "idmap dentry ", true},
    {"inode_readlink", "dentry "},
    {"inode_follow_link", "dentry "},
    {"socket_create", "# # # # "},
    {"socket_connect", "socket sockaddr # "},
    {"socket_sendmsg", "socket msghdr "},
    {"socket_bind", "socket sockaddr # "},
    {"socket_listen", "socket "},
    {"unix_stream_connect", "sock sock "},
    {"unix_may_send", "socket socket "},
};

// Each parameter and a space: the name of the structure that it points to, or # for anything else.
std::string parameters_of(const btf* kernel, const btf_type* function) {
  const auto resolve = [&](__u32 id) { return btf__type_by_id(kernel, btf__resolve_type(kernel, id)); };
  const btf_type* prototype = btf__type_by_id(kernel, function->type);
  std::string text;
  for (int i = 0; i < btf_vlen(prototype); ++i) {
    const btf_type* type = resolve(btf_params(prototype)[i].type);
    const btf_type* pointee = type && btf_is_ptr(type) ? resolve(type->type) : nullptr;
    std::string_view name = "#";
    if (pointee && btf_is_struct(pointee)) name = btf__name_by_offset(kernel, pointee->name_off);
    if (name == "user_namespace" || name == "mnt_idmap") name = "idmap";
    text.append(name).append(" ");
  }
  return text;
}

}  // namespace

std::vector<std::string_view> choose_programs(const btf* kernel) {
  constexpr std::string_view kPrefix = "bpf_lsm_";
  std::map<std::string_view, const btf_type*> functions;
  for (__u32 id = 1; id < btf__type_cnt(kernel); ++id) {
    const btf_type* type = btf__type_by_id(kernel, id);
    if (!btf_is_func(type)) continue;
    const std::string_view name = btf__name_by_offset(kernel, type->name_off);
    if (name.starts_with(kPrefix)) functions.emplace(name.substr(kPrefix.size()), type);
  }

  std::vector<std::string_view> programs;
  for (const Hook& hook : kHooks) {
    const auto function = functions.find(hook.name);
    if (function == functions.end()) {
      if (hook.optional) continue;
      throw Error("the kernel has no BPF hook " + std::string(hook.name) +
                  "; use Linux 6.1.54 or later, built with CONFIG_BPF_LSM and CONFIG_SECURITY_PATH");
    }
    const std::string parameters = parameters_of(kernel, function->second);
    if (parameters.starts_with(hook.parameters)) {
      programs.push_back(hook.name);
    } else if (!hook.variant.empty() && parameters.starts_with("idmap " + std::string(hook.parameters))) {
      programs.push_back(hook.variant);
    } else {
      throw Error("the kernel's hook " + std::string(hook.name) + " has unknown parameters ( " + parameters +
                  "); use a newer Cordon");
    }
  }
  return programs;
}

}  // namespace cordon::enforce
