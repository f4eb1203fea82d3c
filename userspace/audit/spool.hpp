// Where a writer keeps its records while another process sits on the log's lock, so that they outlive it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "userspace/audit/entry.hpp"
#include "userspace/audit/store.hpp"

namespace cordon::audit {

// A record that lacks only its place in the chain.
struct Unchained {
  Type type;
  Members members;
  std::string private_text;
  std::string code;
  std::string id;  // given once it is spooled, to show whether it has reached the log since
};

// The file is removed by hand, since it must stay if its records never reach the log.
class Spool {
 public:
  // Both throw Error.
  explicit Spool(std::string path);
  void add(const Unchained& record);

  void remove() const { unlink(path_.c_str()); }
  const Fd& file() const { return file_; }

 private:
  std::string path_;
  Fd file_;
  std::uint64_t size_ = 0;
};

// In order. Empty if there is no such file.
std::vector<Unchained> read_spool(const std::string& path);

}  // namespace cordon::audit
