#include "userspace/egress/http2_wire.hpp"

#include <algorithm>

#include "userspace/egress/big_endian.hpp"

namespace cordon::egress {
namespace {

constexpr std::size_t kFrameHeaderSize = 9, kPrioritySize = 5, kSettingSize = 6;
constexpr std::uint32_t kLargestFrame = Stream::kBufferSize / 2;
constexpr std::size_t kFrameThatAllTake = 16 << 10;
constexpr std::uint32_t kLargestHeaders = 64 << 10;
constexpr std::size_t kBytesPerHeader = 32;  // what HTTP/2 counts for each, beside its name and value

std::string frame_bytes(std::uint8_t type, std::uint8_t flags, std::uint32_t stream,
                        std::string_view payload) {
  return (big_endian(payload.size(), 3) + big_endian(type, 1) + big_endian(flags, 1) + big_endian(stream, 4))
      .append(payload);
}

std::string_view unpadded(const Frame& frame) {
  const std::string_view payload = frame.payload;
  if (!(frame.flags & NGHTTP2_FLAG_PADDED)) return payload;
  const std::size_t padding = read_big_endian(payload.substr(0, 1));
  if (padding >= payload.size()) throw MalformedMessage("a frame is shorter than its padding");
  return payload.substr(1, payload.size() - 1 - padding);
}

// False if the stream ends first.
bool await_bytes(Stream& stream, std::size_t size) {
  while (stream.pending().size() < size) {
    if (!stream.fill()) return false;
  }
  return true;
}

}  // namespace

bool opens_as_http2(Stream& client) {
  while (!client.pending().starts_with(kHttp2Preface)) {
    if (!kHttp2Preface.starts_with(client.pending()) || !client.fill()) return false;
  }
  return true;
}

bool begins_with_settings(std::string_view bytes) {
  return bytes.size() >= kFrameHeaderSize && read_big_endian(bytes.substr(0, 3)) % kSettingSize == 0 &&
         bytes.substr(3, 6) == frame_bytes(NGHTTP2_SETTINGS, 0, 0, "").substr(3);
}

Frame number_frame(std::uint8_t type, std::uint32_t stream, std::uint32_t number) {
  return {.type = type, .stream = stream, .payload = big_endian(number, 4)};
}

std::size_t data_size(const Frame& frame) { return unpadded(frame).size(); }

void restrict_settings(Frame& frame) {
  std::string& settings = frame.payload;
  if (frame.flags & NGHTTP2_FLAG_ACK) return;
  if (settings.size() % kSettingSize) throw MalformedMessage("a SETTINGS frame is cut short");
  for (std::size_t at = 0; at < settings.size(); at += kSettingSize) {
    const std::uint32_t name = read_big_endian(settings.substr(at, 2));
    const std::uint32_t most = name == NGHTTP2_SETTINGS_MAX_FRAME_SIZE      ? kLargestFrame
                               : name == NGHTTP2_SETTINGS_HEADER_TABLE_SIZE ? kLargestHeaders
                                                                            : UINT32_MAX;
    if (read_big_endian(settings.substr(at + 2, 4)) > most) settings.replace(at + 2, 4, big_endian(most, 4));
  }
  // A pushed response answers a request that nobody has checked.
  settings += big_endian(NGHTTP2_SETTINGS_ENABLE_PUSH, 2) + big_endian(0, 4);
}

FrameReader::FrameReader(Stream& stream) : stream_(stream), inflater_(nullptr, nghttp2_hd_inflate_del) {
  nghttp2_hd_inflater* made = nullptr;
  if (nghttp2_hd_inflate_new(&made) != 0) throw std::bad_alloc();
  inflater_.reset(made);
  nghttp2_hd_inflate_change_table_size(made, kLargestHeaders);
}

std::optional<Frame> FrameReader::read_raw() {
  if (!await_bytes(stream_, kFrameHeaderSize)) return {};
  const std::size_t size = read_big_endian(stream_.pending().substr(0, 3));
  if (size > kLargestFrame) throw MalformedMessage("a frame is larger than 128 KiB");
  if (!await_bytes(stream_, kFrameHeaderSize + size)) return {};
  const std::string_view bytes = stream_.pending();
  Frame frame{.type = static_cast<std::uint8_t>(bytes[3]),
              .flags = static_cast<std::uint8_t>(bytes[4]),
              .stream = read_big_endian(bytes.substr(5, 4)) & INT32_MAX,
              .payload = std::string(bytes.substr(kFrameHeaderSize, size))};
  stream_.consume(kFrameHeaderSize + size);
  return frame;
}

std::optional<Frame> FrameReader::read() {
  std::optional<Frame> frame = read_raw();
  if (frame && (frame->type == NGHTTP2_CONTINUATION || frame->type == NGHTTP2_PUSH_PROMISE))
    throw MalformedMessage("a CONTINUATION or PUSH_PROMISE frame is out of place");
  if (!frame || frame->type != NGHTTP2_HEADERS) return frame;

  std::string block(unpadded(*frame));
  if (frame->flags & NGHTTP2_FLAG_PRIORITY) block.erase(0, kPrioritySize);
  std::size_t wire_size = frame->payload.size();
  for (std::uint8_t flags = frame->flags; !(flags & NGHTTP2_FLAG_END_HEADERS);) {
    const std::optional<Frame> more = read_raw();
    if (!more || more->type != NGHTTP2_CONTINUATION || more->stream != frame->stream)
      throw MalformedMessage("the headers do not end");
    wire_size += kFrameHeaderSize + more->payload.size();
    if (wire_size > kLargestHeaders) throw MalformedMessage("the headers are larger than 64 KiB");
    block += more->payload;
    flags = more->flags;
  }
  frame->headers = decode(block);
  frame->flags &= NGHTTP2_FLAG_END_STREAM;
  return frame;
}

HttpHeaders FrameReader::decode(std::string_view block) {
  HttpHeaders headers;
  std::size_t size = 0;
  for (int progress = 0; !(progress & NGHTTP2_HD_INFLATE_FINAL);) {
    nghttp2_nv field{};
    const ssize_t taken = nghttp2_hd_inflate_hd2(inflater_.get(), &field, &progress,
                                                 reinterpret_cast<const std::uint8_t*>(block.data()),
                                                 block.size(), /*in_final=*/1);
    if (taken < 0) throw MalformedMessage("the headers cannot be decoded");
    block.remove_prefix(taken);
    if (!(progress & NGHTTP2_HD_INFLATE_EMIT)) continue;
    size += field.namelen + field.valuelen + kBytesPerHeader;
    if (size > kLargestHeaders) throw MalformedMessage("the headers are larger than 64 KiB");
    if (!nghttp2_check_header_name(field.name, field.namelen) ||
        !nghttp2_check_header_value(field.value, field.valuelen))
      throw MalformedMessage("a header has a character that HTTP/2 forbids");
    headers.emplace_back(std::string(field.name, field.name + field.namelen),
                         std::string(field.value, field.value + field.valuelen));
  }
  nghttp2_hd_inflate_end_headers(inflater_.get());
  return headers;
}

FrameWriter::FrameWriter(Stream& stream) : stream_(stream), deflater_(nullptr, nghttp2_hd_deflate_del) {
  // With no table, it suits whatever size the receiver asks for.
  nghttp2_hd_deflater* made = nullptr;
  if (nghttp2_hd_deflate_new(&made, 0) != 0) throw std::bad_alloc();
  deflater_.reset(made);
}

std::string FrameWriter::encode(const HttpHeaders& headers) {
  const auto bytes = [](const std::string& text) {
    return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
  };
  std::vector<nghttp2_nv> fields;
  for (const auto& [name, value] : headers)
    fields.push_back({bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE});
  std::string block(nghttp2_hd_deflate_bound(deflater_.get(), fields.data(), fields.size()), '\0');
  const ssize_t size =
      nghttp2_hd_deflate_hd(deflater_.get(), bytes(block), block.size(), fields.data(), fields.size());
  if (size < 0) throw std::bad_alloc();
  block.resize(size);
  return block;
}

void FrameWriter::write(const Frame& frame) {
  const std::lock_guard lock(mutex_);
  if (frame.type != NGHTTP2_HEADERS)
    return stream_.write(frame_bytes(frame.type, frame.flags, frame.stream, frame.payload));
  const std::string block = encode(frame.headers);
  std::string bytes;
  for (std::size_t at = 0; at == 0 || at < block.size(); at += kFrameThatAllTake) {
    const int last = at + kFrameThatAllTake >= block.size() ? NGHTTP2_FLAG_END_HEADERS : 0;
    bytes += frame_bytes(at ? NGHTTP2_CONTINUATION : NGHTTP2_HEADERS, (at ? 0 : frame.flags) | last,
                         frame.stream, std::string_view(block).substr(at, kFrameThatAllTake));
  }
  stream_.write(bytes);
}

}  // namespace cordon::egress
