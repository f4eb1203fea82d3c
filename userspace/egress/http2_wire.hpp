// HTTP/2 frames, with headers coded by nghttp2. As in HTTP/1, the broker writes out the headers that it
// understood. Everything here throws MalformedMessage, or the stream's errors.
#pragma once

#include <nghttp2/nghttp2.h>

#include <mutex>

#include "userspace/egress/http_wire.hpp"

namespace cordon::egress {

inline constexpr std::string_view kHttp2Preface = NGHTTP2_CLIENT_MAGIC;

// Reads, and leaves pending, enough to tell whether a client begins as HTTP/2 does.
bool opens_as_http2(Stream& client);

// Whether a server that began with these bytes speaks HTTP/2.
bool begins_with_settings(std::string_view bytes);

struct Frame {
  bool ends_stream() const { return flags & NGHTTP2_FLAG_END_STREAM; }

  std::uint8_t type = NGHTTP2_DATA;
  std::uint8_t flags = 0;
  std::uint32_t stream = 0;
  std::string payload;
  HttpHeaders headers;  // of a HEADERS frame and its continuations, in place of the payload
};

// A frame that holds one number, as RST_STREAM and WINDOW_UPDATE do.
Frame number_frame(std::uint8_t type, std::uint32_t stream, std::uint32_t number);
// How much of a DATA frame is not padding.
std::size_t data_size(const Frame& frame);
// Changes a SETTINGS frame, so that its receiver sends only what a FrameReader takes.
void restrict_settings(Frame& frame);

class FrameReader {
 public:
  explicit FrameReader(Stream& stream);

  // Nothing at the end of the stream.
  std::optional<Frame> read();

 private:
  std::optional<Frame> read_raw();
  HttpHeaders decode(std::string_view block);

  Stream& stream_;
  std::unique_ptr<nghttp2_hd_inflater, void (*)(nghttp2_hd_inflater*)> inflater_;
};

// Any thread may use it.
class FrameWriter {
 public:
  explicit FrameWriter(Stream& stream);

  void write(const Frame& frame);

 private:
  std::string encode(const HttpHeaders& headers);

  Stream& stream_;
  std::unique_ptr<nghttp2_hd_deflater, void (*)(nghttp2_hd_deflater*)> deflater_;
  std::mutex mutex_;
};

}  // namespace cordon::egress
