#include "userspace/broker/request_stream.hpp"

#include <boost/asio/write.hpp>
#include <cstring>

namespace cordon::broker {
namespace {

constexpr std::size_t kFreeBytes = 4096;
constexpr std::size_t kLengthBytes = sizeof(std::uint32_t);

}  // namespace

std::optional<Budget::Share> Budget::take(std::uint64_t bytes) {
  if (bytes <= kFreeBytes) return Share();
  if (bytes > *left_) return {};
  *left_ -= bytes;
  return Share(nullptr, [left = left_, bytes](void*) { *left += bytes; });
}

RequestStream::RequestStream(boost::asio::io_context& io, Fd socket, Budget budget, std::uint64_t max_request,
                             Events events)
    : socket_(io), budget_(std::move(budget)), max_request_(max_request), events_(std::move(events)) {
  // A descriptor that cannot be adopted fails the first read, which closes the stream.
  boost::system::error_code error;
  socket_.assign({}, socket.get(), error);
  if (!error) socket.release();
}

// A read is also pending while a reply is owed, to learn when the guest thread dies.
void RequestStream::read() {
  socket_.async_read_some(
      boost::asio::buffer(buffer_) + buffered_,
      [this, self = shared_from_this()](boost::system::error_code error, std::size_t count) {
        if (error || owes_reply_ || !events_.request) return hang_up();
        buffered_ += count;
        paused_ = writing_;
        if (!paused_) take_buffered();
      });
}

void RequestStream::begin_request() {
  std::uint32_t size = 0;
  std::memcpy(&size, buffer_.data(), kLengthBytes);
  const auto share = size <= max_request_ ? budget_.take(size) : std::nullopt;
  incoming_ = GuestRequest{.size = size, .share = share.value_or(nullptr)};
  missing_ = size;
  to_keep_ = share ? size : std::min<std::size_t>(size, kFreeBytes);
  incoming_->bytes.reserve(to_keep_);
}

void RequestStream::take_buffered() {
  std::string_view bytes(buffer_.data(), buffered_);
  if (!incoming_) {
    if (buffered_ < kLengthBytes) return read();
    begin_request();
    bytes.remove_prefix(kLengthBytes);
  }
  if (bytes.size() > missing_) return hang_up();
  incoming_->bytes.append(bytes.substr(0, to_keep_ - incoming_->bytes.size()));
  missing_ -= bytes.size();
  buffered_ = 0;
  if (missing_ == 0) {
    owes_reply_ = true;
    const auto handle = events_.request;
    handle(*this, *std::exchange(incoming_, std::nullopt));
  }
  read();
}

void RequestStream::reply(std::string head, std::string body, Budget::Share share) {
  if (!std::exchange(owes_reply_, false)) return;
  const auto size = static_cast<std::uint32_t>(head.size() + body.size());
  head_ = std::move(head.insert(0, reinterpret_cast<const char*>(&size), kLengthBytes));
  body_ = std::move(body);
  writing_ = true;
  boost::asio::async_write(socket_, std::array{boost::asio::buffer(head_), boost::asio::buffer(body_)},
                           [this, self = shared_from_this(), share = std::move(share)](
                               boost::system::error_code error, std::size_t) {
                             writing_ = false;
                             std::string().swap(body_);
                             if (error || !events_.request) return hang_up();
                             if (std::exchange(paused_, false)) take_buffered();
                           });
}

void RequestStream::close() {
  events_ = {};
  owes_reply_ = false;
  boost::system::error_code ignored;
  socket_.close(ignored);
}

void RequestStream::hang_up() {
  const auto closed = events_.closed;
  close();
  if (closed) closed(*this);
}

}  // namespace cordon::broker
