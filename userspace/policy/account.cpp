#include "userspace/policy/account.hpp"

#include <pwd.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "userspace/policy/glob.hpp"

namespace cordon::policy {
namespace {

std::string home_folder(const char* path) {
  if (!path || *path != '/') return {};
  return Glob::literal(std::filesystem::path(path).lexically_normal().native()).prefix();
}

// `lookup` is getpwuid_r or getpwnam_r.
template <typename Lookup, typename Key>
std::optional<Account> look_up_account(Lookup lookup, Key key) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> buffer(4096);
  while (lookup(key, &entry, buffer.data(), buffer.size(), &found) == ERANGE)
    buffer.resize(2 * buffer.size());
  if (!found) return std::nullopt;
  // It becomes part of one name in a path.
  const std::string name = entry.pw_name;
  const bool is_one_name = name.find('/') == name.npos && name != "." && name != "..";
  return Account{is_one_name ? name : "", home_folder(entry.pw_dir)};
}

}  // namespace

Account Account::of(uid_t uid) {
  Account account = look_up_account(::getpwuid_r, uid).value_or(Account());
  if (uid == ::geteuid()) account.chosen_home = home_folder(std::getenv("HOME"));
  if (account.chosen_home == account.home) account.chosen_home.clear();
  return account;
}

std::optional<Account> Account::find(const std::string& user) {
  if (auto named = look_up_account(::getpwnam_r, user.c_str())) return named;
  uid_t uid = 0;
  const auto [end, error] = std::from_chars(user.data(), user.data() + user.size(), uid);
  if (error != std::errc() || end != user.data() + user.size()) return std::nullopt;
  return look_up_account(::getpwuid_r, uid).value_or(Account());
}

}  // namespace cordon::policy
