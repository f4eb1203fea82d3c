// What ~ and ${user} stand for.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace cordon::policy {

// A caller, as the host's user database has it. What is not known is empty.
struct Account {
  std::string name;
  std::string home;
  // $HOME, if the caller is this process's own user and it names another folder. Whoever sets it owns the
  // policy, but not the ceilings.
  std::string chosen_home;

  static Account of(uid_t uid);
  // By name, or else by number.
  static std::optional<Account> find(const std::string& user);
};

}  // namespace cordon::policy
