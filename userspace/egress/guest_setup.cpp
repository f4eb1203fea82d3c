#include "userspace/egress/guest_setup.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "userspace/egress/host_table.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::egress {
namespace {

// Not *.pem, which policies often deny.
constexpr const char* kBundleName = "ca-certificates.crt";
constexpr const char* kBundleVariables[] = {
    "SSL_CERT_FILE",       "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE",      "PIP_CERT",       "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "CARGO_HTTP_CAINFO"};
constexpr const char* kJavaStoreName = "java-cacerts";
constexpr std::size_t kMaxGitPorts = 256;

// libcurl takes "localhost" for 127.0.0.1 without asking, so curl and git are told where the broker has it.
std::vector<unsigned> localhost_ports(const policy::Policy& policy) {
  std::vector<unsigned> ports;
  for (const auto& layer : policy.layers()) {
    for (const auto& [rule, at] : layer->network_allow) {
      if (layer->bounds() || !rule.host || rule.host->text() != "localhost") continue;
      for (const policy::PortRange range : rule.ports) {
        for (unsigned port = range.first; port <= range.last && ports.size() < kMaxGitPorts; ++port)
          ports.push_back(port);
      }
    }
  }
  return ports;
}

bool is_inspected(const Located<policy::NetworkRule>& rule) {
  return rule.value.methods.is_set() || rule.value.paths.is_set() || rule.value.secret;
}

}  // namespace

bool inspects_any_host(const policy::Policy& policy) {
  return std::ranges::any_of(policy.layers(), [](const auto& layer) {
    return std::ranges::any_of(layer->network_allow, is_inspected);
  });
}

bool inspects_everything(const policy::Policy& policy) {
  return std::ranges::all_of(policy.layers(), [](const auto& layer) {
    return layer->bounds() || std::ranges::all_of(layer->network_allow, is_inspected);
  });
}

std::vector<std::string> guest_environment(const policy::Policy& policy) {
  std::vector<std::string> environment;
  if (!policy.has_host_rules()) return environment;
  for (const char* name : kBundleVariables)
    environment.push_back(fmt::format("{}=/run/cordon/{}", name, kBundleName));
  // Java announces this variable on standard error, so it is set only where it is needed.
  if (inspects_any_host(policy)) {
    environment.push_back(
        fmt::format("JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore=/run/cordon/{}", kJavaStoreName));
  }
  if (!localhost_ports(policy).empty())
    environment.insert(environment.end(),
                       {"CURL_HOME=/run/cordon", "GIT_CONFIG_SYSTEM=/run/cordon/gitconfig"});
  return environment;
}

std::vector<vmm::ProvidedFile> guest_files(const policy::Policy& policy, const TrustFiles& trust) {
  std::vector<vmm::ProvidedFile> files;
  files.push_back({kBundleName, trust.pem()});
  if (inspects_any_host(policy)) files.push_back({kJavaStoreName, trust.java()});
  const std::vector<unsigned> ports = localhost_ports(policy);
  if (ports.empty()) return files;
  const std::string address = HostTable::text(HostTable::kLocalhost);
  std::string git = "[http]\n";
  for (const unsigned port : ports) git += fmt::format("curloptResolve = localhost:{}:{}\n", port, address);
  // The cell shows this one as /etc/hosts.
  files.push_back({"hosts", sealed_memory_file("hosts", fmt::format("{} localhost\n127.0.0.1 {}\n", address,
                                                                    vmm::kGuestUser))});
  files.push_back({"gitconfig", sealed_memory_file("git", git)});
  files.push_back(
      {".curlrc", sealed_memory_file("curl", fmt::format("connect-to = localhost::{}:\n", address))});
  return files;
}

}  // namespace cordon::egress
