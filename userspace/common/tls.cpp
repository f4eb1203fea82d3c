#include "userspace/common/tls.hpp"

#include "base/error.hpp"

namespace cordon {

boost::asio::ssl::context make_tls_context(const TlsFiles& files) {
  using boost::asio::ssl::context;
  context tls(context::tls);
  SSL_CTX_set_min_proto_version(tls.native_handle(), TLS1_2_VERSION);
  // An encrypted key must fail, not ask at the terminal.
  tls.set_password_callback([](std::size_t, context::password_purpose) { return std::string(); });
  const auto load = [](const char* what, const std::string& path, const auto& use) {
    if (path.empty()) return;
    check(access(path.c_str(), R_OK), std::string("read the TLS ") + what + " " + path);
    boost::system::error_code error;
    use(path, error);
    if (error) throw Error(std::string("cannot load the TLS ") + what + " " + path + ": " + error.message());
  };
  load("authority", files.ca_file, [&](auto& path, auto& error) { tls.load_verify_file(path, error); });
  load("certificate", files.cert_file,
       [&](auto& path, auto& error) { tls.use_certificate_chain_file(path, error); });
  load("key", files.key_file.empty() ? files.cert_file : files.key_file,
       [&](auto& path, auto& error) { tls.use_private_key_file(path, context::pem, error); });
  return tls;
}

}  // namespace cordon
