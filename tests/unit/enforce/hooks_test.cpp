#include "userspace/enforce/hooks.hpp"

#include <bpf/btf.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "base/error.hpp"
#include "bpf/operation.h"
#include "userspace/enforce/describe.hpp"

namespace cordon::enforce {
namespace {

using Prototypes = std::map<std::string, std::string>;

Prototypes linux_6_1() {
  Prototypes hooks = {{"file_open", "file"},
                      {"file_free_security", "file"},
                      {"mmap_file", "file int int int"},
                      {"bprm_check_security", "linux_binprm"},
                      {"userns_create", "cred"},
                      {"path_link", "dentry path dentry"},
                      {"path_rename", "path dentry path dentry int"},
                      {"inode_setattr", "dentry iattr"},
                      {"inode_setxattr", "user_namespace dentry int"},
                      {"inode_removexattr", "user_namespace dentry int"},
                      {"socket_create", "int int int int"},
                      {"socket_connect", "socket sockaddr int"},
                      {"socket_bind", "socket sockaddr int"},
                      {"socket_sendmsg", "socket msghdr int"},
                      {"socket_listen", "socket int"},
                      {"unix_stream_connect", "sock sock sock"},
                      {"unix_may_send", "socket socket"}};
  for (const char* name : {"path_mknod", "path_mkdir", "path_symlink", "path_unlink", "path_rmdir"}) {
    hooks[name] = "path dentry int";
  }
  for (const char* name : {"path_truncate", "path_notify", "path_chmod", "path_chown", "inode_getattr"})
    hooks[name] = "path";
  for (const char* name : {"inode_getxattr", "inode_listxattr", "inode_readlink", "inode_follow_link"}) {
    hooks[name] = "dentry";
  }
  return hooks;
}

bool chooses(const Prototypes& hooks, std::string_view program) {
  const std::unique_ptr<btf, void (*)(btf*)> kernel(btf__new_empty(), btf__free);
  const int number = btf__add_int(kernel.get(), "int", 4, BTF_INT_SIGNED);
  for (const auto& [name, parameters] : hooks) {
    std::vector<int> types;
    std::istringstream words(parameters);
    for (std::string word; words >> word;) {
      types.push_back(word == "int"
                          ? number
                          : btf__add_ptr(kernel.get(), btf__add_struct(kernel.get(), word.c_str(), 0)));
    }
    const int prototype = btf__add_func_proto(kernel.get(), number);
    for (const int type : types) btf__add_func_param(kernel.get(), "parameter", type);
    btf__add_func(kernel.get(), ("bpf_lsm_" + name).c_str(), BTF_FUNC_GLOBAL, prototype);
  }
  return std::ranges::count(choose_programs(kernel.get()), program) == 1;
}

TEST(Hooks, VariantFollowsThePrototype) {
  Prototypes hooks = linux_6_1();
  EXPECT_TRUE(chooses(hooks, "inode_setattr"));
  EXPECT_FALSE(chooses(hooks, "inode_setattr_idmap"));
  hooks["inode_setattr"] = "mnt_idmap dentry iattr";
  EXPECT_FALSE(chooses(hooks, "inode_setattr"));
  EXPECT_TRUE(chooses(hooks, "inode_setattr_idmap"));
}

TEST(Hooks, NewerHookIsUsedWherePresent) {
  Prototypes hooks = linux_6_1();
  EXPECT_FALSE(chooses(hooks, "inode_set_acl"));
  hooks["inode_set_acl"] = "mnt_idmap dentry int";
  EXPECT_TRUE(chooses(hooks, "inode_set_acl"));
}

TEST(Hooks, UnknownPrototypeOrMissingHookFails) {
  Prototypes hooks = linux_6_1();
  hooks["inode_setattr"] = "path iattr";
  EXPECT_THROW(chooses(hooks, "file_open"), Error);
  hooks = linux_6_1();
  hooks.erase("path_unlink");
  EXPECT_THROW(chooses(hooks, "file_open"), Error);
}

TEST(Describe, NamesKindAndOperation) {
  const auto words = [](std::uint32_t operation) {
    const Violation violation = describe(operation, "target", "rule", kCellEnforcer);
    return violation.kind + " " + violation.operation;
  };
  EXPECT_EQ(words(CORDON_OP_READ), "file read");
  EXPECT_EQ(words(CORDON_OP_SET_XATTR), "file setxattr");
  EXPECT_EQ(words(CORDON_OP_EXEC), "exec exec");
  EXPECT_EQ(words(CORDON_OP_LISTEN), "network listen");
  EXPECT_THROW(words(CORDON_OP_COUNT), Error);
}

}  // namespace
}  // namespace cordon::enforce
