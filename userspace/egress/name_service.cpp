#include "userspace/egress/name_service.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <cstring>
#include <initializer_list>

#include "base/ordinary_user.hpp"
#include "vmm/channel/messages.hpp"

namespace cordon::egress {
namespace {

constexpr std::uint32_t kNscdVersion = 2;

enum class Query : std::uint32_t {
  kUserByName = 0,
  kUserById = 1,
  kGroupByName = 2,
  kGroupById = 3,
  kHostByName = 4,
  kHostByName6 = 5,
  kHostByAddress = 6,
  kHostByAddress6 = 7,
  kAddressInfo = 14,
  kGroupsOfUser = 15,
  kNetgroup = 19,
  kInNetgroup = 20,
};

struct QueryHeader {
  std::uint32_t version;
  Query query;
  std::uint32_t key_size;
};

std::string words(std::initializer_list<std::size_t> values) {
  std::string bytes;
  for (const std::uint32_t word : values) bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
  return bytes;
}

// Every reply starts with the version and whether anything was found. Sizes count a string's NUL.
std::string found(std::initializer_list<std::size_t> header) {
  return words({kNscdVersion, 1}) + words(header);
}
std::string missing(std::initializer_list<std::size_t> header) {
  return words({kNscdVersion, 0}) + words(header);
}
std::string terminated(std::string_view text) { return std::string(text) + '\0'; }

// The only users and groups are the action's own, root, and the one that stands for an id with no mapping.
std::optional<std::pair<std::string, unsigned>> find_name(std::string_view key, bool by_id, unsigned own_id) {
  constexpr unsigned kOverflowId = 65534;
  for (const auto& [name, id] :
       {std::pair<std::string, unsigned>(vmm::kGuestUser, own_id), {"root", 0}, {"nobody", kOverflowId}}) {
    if (key == (by_id ? std::to_string(id) : name)) return std::pair(terminated(name), id);
  }
  return std::nullopt;
}

std::string user_reply(std::string_view key, bool by_id, const Directory& directory) {
  const auto user = find_name(key, by_id, directory.uid);
  if (!user) return missing({0, 0, 0, 0, 0, 0, 0});
  const auto& [name, id] = *user;
  // A root caller's guest is root itself where it can have no stand-in.
  const bool is_own = id == directory.uid || (id == 0 && directory.uid == kRootStandIn);
  const std::string password = terminated("x"), shell = terminated("/bin/sh");
  const std::string home = terminated(is_own ? vmm::kGuestHome : id == 0 ? "/root" : "/nonexistent");
  return found({name.size(), password.size(), id, id == directory.uid ? directory.gid : id, name.size(),
                home.size(), shell.size()}) +
         name + password + name + home + shell;
}

std::string group_reply(std::string_view key, bool by_id, const Directory& directory) {
  const auto group = find_name(key, by_id, directory.gid);
  if (!group) return missing({0, 0, 0, 0});
  const auto& [name, id] = *group;
  const std::string password = terminated("x");
  return found({name.size(), password.size(), id, 0}) + name + password;
}

std::string no_host(int error) { return missing({0, 0, 0, 0, 0, static_cast<std::size_t>(error)}); }

std::string host_reply(std::string_view name, std::uint32_t address) {
  return found({name.size() + 1, 0, AF_INET, 4, 1, 0}) + terminated(name) + words({htonl(address)});
}

std::string reverse_reply(std::string_view key, const Directory& directory) {
  std::uint32_t address = 0;
  if (key.size() != sizeof address) return no_host(HOST_NOT_FOUND);
  std::memcpy(&address, key.data(), sizeof address);
  const auto name = directory.name_of(ntohl(address));
  return name ? host_reply(*name, ntohl(address)) : no_host(HOST_NOT_FOUND);
}

std::string forward_reply(Query query, std::string_view name, const Directory& directory) {
  const auto address = directory.address_of(name);
  if (query == Query::kAddressInfo) {
    if (!address) return missing({0, 0, 0, HOST_NOT_FOUND});
    return found({1, 4, name.size() + 1, 0}) + words({htonl(*address)}) + char{AF_INET} + terminated(name);
  }
  if (!address) return no_host(HOST_NOT_FOUND);
  return query == Query::kHostByName ? host_reply(name, *address) : no_host(NO_DATA);
}

}  // namespace

std::optional<std::string> answer_name_request(std::string_view request, const Directory& directory) {
  QueryHeader header{};
  if (request.size() < sizeof header) return {};
  std::memcpy(&header, request.data(), sizeof header);
  if (header.version != kNscdVersion || header.key_size > kMaxNameRequest - sizeof header) return "";
  const std::string_view key = request.substr(sizeof header, header.key_size);
  if (key.size() < header.key_size) return {};
  const std::string_view text = key.ends_with('\0') ? key.substr(0, key.size() - 1) : key;

  switch (header.query) {
    case Query::kUserByName:
    case Query::kUserById:
      return user_reply(text, header.query == Query::kUserById, directory);
    case Query::kGroupByName:
    case Query::kGroupById:
      return group_reply(text, header.query == Query::kGroupById, directory);
    case Query::kGroupsOfUser:
      return text == vmm::kGuestUser ? found({1, directory.gid}) : missing({0});
    case Query::kHostByName:
    case Query::kHostByName6:
    case Query::kAddressInfo:
      return forward_reply(header.query, text, directory);
    case Query::kHostByAddress:
    case Query::kHostByAddress6:
      return reverse_reply(key, directory);
    case Query::kNetgroup:
      return missing({0, 0});
    case Query::kInNetgroup:
      return found({0});  // the answer is "no"
  }
  // glibc does without the shared-memory cache when it is declined, and reads /etc/services itself.
  return "";
}

}  // namespace cordon::egress
