#include "userspace/api/http/clients.hpp"

#include <strings.h>

#include <algorithm>

#include "base/error.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/egress/secret.hpp"

namespace cordon::api {
namespace {

constexpr std::size_t kShortestToken = 16;

std::string bearer_token(const HttpRequest& request) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string value = find_header(request.headers, "Authorization").value_or("");
  return strncasecmp(value.c_str(), kScheme.data(), kScheme.size()) == 0 ? value.substr(kScheme.size()) : "";
}

}  // namespace

RemoteClient::RemoteClient(controller::Controller& controller, const RemoteClientSettings& settings)
    : controller_(controller),
      origin_{.caller = settings.caller, .principal = settings.name},
      profile_(settings.profile),
      certificate_(settings.certificate) {
  if (settings.token_file.empty()) return;
  const std::string token = egress::read_secret(settings.token_file);
  if (token.size() < kShortestToken)
    throw Error("the token in " + settings.token_file +
                " is shorter than 16 characters; try `openssl rand -hex 32`");
  token_sha256_ = sha256_hex(token);
}

// Comparing digests tells a timing attack nothing about the token.
bool RemoteClient::made(const HttpRequest& request) const {
  if (token_sha256_.empty() && certificate_.empty()) return false;
  return (token_sha256_.empty() || token_sha256_ == sha256_hex(bearer_token(request))) &&
         (certificate_.empty() || certificate_ == request.client_certificate);
}

bool RemoteClient::has_credentials_of(const RemoteClient& other) const {
  return token_sha256_ == other.token_sha256_ && certificate_ == other.certificate_;
}

std::shared_ptr<controller::RunningAction> RemoteClient::start(controller::ActionRequest request,
                                                               controller::ActionEvents events) {
  request.profile = profile_;
  return controller_.start(origin_, std::move(request), std::move(events));
}

RemoteClients load_clients(controller::Controller& controller, const HttpSettings& settings) {
  RemoteClients clients;
  for (const RemoteClientSettings& entry : settings.clients) {
    const auto client = std::make_shared<RemoteClient>(controller, entry);
    for (const auto& earlier : clients) {
      if (client->has_credentials_of(*earlier))
        throw Error("http.clients: \"" + earlier->name() + "\" and \"" + client->name() +
                    "\" have the same credentials");
    }
    clients.push_back(client);
  }
  std::ranges::sort(clients, std::greater(), &RemoteClient::precedence);
  return clients;
}

}  // namespace cordon::api
