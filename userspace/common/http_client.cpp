#include "userspace/common/http_client.hpp"

#include <curl/curl.h>
#include <dlfcn.h>

#include <array>
#include <exception>

#include "base/error.hpp"
#include "userspace/common/text.hpp"

namespace cordon {
namespace {

// Linking libcurl and its thirty dependencies would slow the start of every command.
void* curl_symbol(const char* name) {
  static void* const library = [] {
    void* loaded = dlopen("libcurl.so.4", RTLD_NOW);
    if (loaded == nullptr)
      throw Error(std::string("cannot load libcurl: ") + dlerror() + "; install libcurl4");
    reinterpret_cast<decltype(&curl_global_init)>(dlsym(loaded, "curl_global_init"))(CURL_GLOBAL_DEFAULT);
    return loaded;
  }();
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) throw Error(std::string("libcurl lacks ") + name + "; install 7.84 or later");
  return symbol;
}
#define LIBCURL(name) reinterpret_cast<decltype(&curl_##name)>(curl_symbol("curl_" #name))

using CurlHeaders = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

CurlHeaders curl_headers(const HttpHeaders& headers) {
  CurlHeaders list(LIBCURL(slist_append)(nullptr, "Expect:"), LIBCURL(slist_free_all));
  for (const auto& [name, value] : headers) {
    const std::string line = value.empty() ? name + ";" : name + ": " + value;
    if (line.find_first_of(std::string_view("\r\n\0", 3)) != std::string::npos)
      throw Error("the HTTP header " + printable(name) + " holds a line break or a NUL");
    LIBCURL(slist_append)(list.get(), line.c_str());
  }
  return list;
}

using CurlUrl = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;

std::optional<std::string> url_part(const CurlUrl& url, CURLUPart which, unsigned flags = 0) {
  char* value = nullptr;
  if (LIBCURL(url_get)(url.get(), which, &value, flags) != CURLUE_OK) return {};
  return std::unique_ptr<char, decltype(&curl_free)>(value, LIBCURL(free)).get();
}

struct Transfer {
  const HttpCall& call;
  CURL* easy;
  HttpResponse response;
  bool ended_by_caller = false;
  std::exception_ptr failure;

  void read_head() {
    if (response.status != 0) return;
    long status = 0;
    LIBCURL(easy_getinfo)(easy, CURLINFO_RESPONSE_CODE, &status);
    response.status = static_cast<int>(status);
    for (curl_header* header = nullptr; (header = LIBCURL(easy_nextheader)(easy, CURLH_HEADER, -1, header));)
      response.headers.emplace_back(header->name, header->value);
  }

  void take(std::string_view chunk) {
    read_head();
    if (call.on_body)
      ended_by_caller = !call.on_body(response, chunk);
    else if (response.body.append(chunk).size() > call.max_response_bytes)
      throw Error("the HTTP reply is larger than " + std::to_string(call.max_response_bytes) + " bytes");
  }

  static std::size_t on_data(char* data, std::size_t, std::size_t size, void* opaque) {
    auto& self = *static_cast<Transfer*>(opaque);
    try {
      self.take({data, size});
    } catch (...) {
      self.failure = std::current_exception();
    }
    return self.failure || self.ended_by_caller ? CURL_WRITEFUNC_ERROR : size;
  }
};

}  // namespace

std::optional<std::string> same_origin_location(const std::string& url, const std::string& location) {
  const CurlUrl parsed(LIBCURL(url)(), LIBCURL(url_cleanup));
  const auto origin_after = [&](const std::string& text) -> std::string {
    if (LIBCURL(url_set)(parsed.get(), CURLUPART_URL, text.c_str(), 0) != CURLUE_OK) return {};
    std::string origin;
    for (const CURLUPart which : {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT})
      origin += url_part(parsed, which, CURLU_DEFAULT_PORT).value_or("") + " ";
    return origin;
  };
  const std::string origin = origin_after(url);
  if (origin.empty() || strcasecmp(origin.c_str(), origin_after(location).c_str()) != 0) return {};
  return url_part(parsed, CURLUPART_URL);
}

Url parse_url(const std::string& text) {
  const CurlUrl parsed(LIBCURL(url)(), LIBCURL(url_cleanup));
  const auto part = [&](CURLUPart which) { return url_part(parsed, which); };
  const CURLUcode code =
      LIBCURL(url_set)(parsed.get(), CURLUPART_URL, text.c_str(), CURLU_NON_SUPPORT_SCHEME);
  if (code == CURLUE_BAD_PORT_NUMBER || part(CURLUPART_PORT) == "0")
    throw Error("its port is not a number from 1 to 65535");
  if (code != CURLUE_OK) throw Error(std::string("it is not a URL: ") + LIBCURL(url_strerror)(code));
  if (!part(CURLUPART_HOST) || text.find_first_of(std::string_view("#\\\0", 3)) != std::string::npos)
    throw Error("it has no host, or holds a fragment, a backslash or a NUL");
  Url url{.host = part(CURLUPART_HOST).value_or(""), .target = part(CURLUPART_PATH).value_or("/")};
  if (url.host.starts_with('[')) url.host = url.host.substr(1, url.host.size() - 2);
  if (const auto port = part(CURLUPART_PORT)) url.port = std::stoi(*port);
  if (const auto query = part(CURLUPART_QUERY)) url.target += '?' + *query;
  return url;
}

struct HttpClient::Handles {
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi{LIBCURL(multi_init)(), LIBCURL(multi_cleanup)};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy{LIBCURL(easy_init)(), LIBCURL(easy_cleanup)};

  // The multi interface is the one that another thread can wake.
  CURLcode perform(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [this] { LIBCURL(multi_wakeup)(multi.get()); });
    LIBCURL(multi_add_handle)(multi.get(), easy.get());
    int count = 0;
    while (!stop.stop_requested() && LIBCURL(multi_perform)(multi.get(), &count) == CURLM_OK && count > 0)
      LIBCURL(multi_poll)(multi.get(), nullptr, 0, 1000, nullptr);
    const CURLMsg* done = LIBCURL(multi_info_read)(multi.get(), &count);
    const CURLcode code = done != nullptr ? done->data.result : CURLE_ABORTED_BY_CALLBACK;
    LIBCURL(multi_remove_handle)(multi.get(), easy.get());
    return code;
  }
};

HttpClient::HttpClient(TlsFiles tls) : tls_(std::move(tls)) {}
HttpClient::~HttpClient() = default;

HttpResponse HttpClient::send(const HttpCall& call) {
  if (!handles_) handles_ = std::make_unique<Handles>();
  Transfer transfer{call, handles_->easy.get()};
  const CurlHeaders headers = curl_headers(call.headers);
  std::array<char, CURL_ERROR_SIZE> detail{};
  const auto set = [&](CURLoption option, auto value) {
    if (const CURLcode code = LIBCURL(easy_setopt)(transfer.easy, option, value))
      throw Error(std::string("cannot set up an HTTP request: ") + LIBCURL(easy_strerror)(code));
  };
  LIBCURL(easy_reset)(transfer.easy);
  set(CURLOPT_URL, call.url.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_PROXY, call.proxy.url.c_str());
  set(CURLOPT_NOPROXY, call.proxy.except.c_str());
  if (const std::size_t colon = call.proxy.credentials.find(':'); colon != std::string::npos) {
    set(CURLOPT_PROXYUSERNAME, call.proxy.credentials.substr(0, colon).c_str());
    set(CURLOPT_PROXYPASSWORD, call.proxy.credentials.substr(colon + 1).c_str());
  }
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_USERAGENT, "cordon/" CORDON_VERSION);
  set(CURLOPT_CUSTOMREQUEST, call.method.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(call.timeout.count()));
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_WRITEFUNCTION, &Transfer::on_data);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
  if (call.method == "POST" || !call.body.empty()) {
    set(CURLOPT_POSTFIELDS, call.body.empty() ? "" : call.body.data());
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(call.body.size()));
  }
  if (call.keeps_cookies) set(CURLOPT_COOKIEFILE, "");
  if (!tls_.ca_file.empty()) {
    set(CURLOPT_CAINFO, tls_.ca_file.c_str());
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  if (!tls_.cert_file.empty()) set(CURLOPT_SSLCERT, tls_.cert_file.c_str());
  if (!tls_.key_file.empty()) set(CURLOPT_SSLKEY, tls_.key_file.c_str());

  const CURLcode code = handles_->perform(call.stop);
  set(CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK && !transfer.ended_by_caller) {
    if (call.stop.stop_requested()) throw Error("the HTTP request was cancelled");
    if (code == CURLE_SSL_CACERT_BADFILE && !tls_.ca_file.empty())
      throw Error("cannot load the TLS authority " + tls_.ca_file +
                  ": it must be a readable file of PEM certificates");
    // The URL is left out because it may hold a credential.
    throw Error("the HTTP request failed: " +
                printable(detail[0] != '\0' ? detail.data() : LIBCURL(easy_strerror)(code)));
  }
  transfer.read_head();
  return std::move(transfer.response);
}

}  // namespace cordon
