#include "userspace/controller/output_folder.hpp"

#include <sys/stat.h>

#include "base/error.hpp"
#include "base/path.hpp"
#include "userspace/audit/log.hpp"

namespace cordon::controller {

OutputFolder::Size OutputFolder::size() const {
  constexpr off_t kEmptyTmpfsFolder = 40;  // tmpfs counts 20 bytes for each entry, "." and ".." included
  constexpr off_t kOneBlock = 4096;
  constexpr nlink_t kLinksWithNoSubfolder = 2;
  struct stat status {};
  if (::fstat(folder_.get(), &status) < 0) return Size::kLarge;
  if (is_private() && status.st_size == kEmptyTmpfsFolder) return Size::kEmpty;
  return status.st_size <= kOneBlock && status.st_nlink == kLinksWithNoSubfolder ? Size::kSmall
                                                                                 : Size::kLarge;
}

void OutputFolder::survey() {
  const CallerRights rights(caller_);
  before_ = broker::survey_output(folder_.get());
}

broker::OutputFiles OutputFolder::collect(const broker::OutputLimits& limits) const {
  const CallerRights rights(caller_);
  return broker::collect_output(folder_.get(), limits, before_);
}

void OutputFolder::release() {
  folder_.reset();
  before_.clear();
}

std::string kept_output_folder() try {
  return parent_of(audit::default_log_path()) + "/output";
} catch (const Error&) {
  return {};
}

}  // namespace cordon::controller
