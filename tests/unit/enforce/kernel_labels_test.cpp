#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/socket.h>

#include "bpf/labels.h"
#include "tests/unit/enforce/kernel_fixture.hpp"

namespace cordon::enforce {
namespace {

class KernelLabelling : public Kernel {
 protected:
  void SetUp() override {
    Kernel::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    root_ = new_folder();
    for (const char* name : {"/crm/a", "/public/a", "/work/a"}) put(root_ + name);
    use_policy("files.write = ['" + root_ + "']\nnetwork.allow = [{cidr = '127.0.0.0/8', ports = [9]}]\n" +
               "[[labels]]\nname = 'crm'\nfiles = ['" + root_ + "/crm']\nhosts = ['127.0.0.2']\n" +
               "[[restrict]]\nid = 'keep'\nafter = ['crm']\nwrite = ['" + root_ + "/public']\n" +
               "network = true\nnetwork_except = ['127.0.0.2']");
    labels_ = enforcer().new_labels();
  }

  int open_at(const char* name, int flags) const { return ::open((root_ + name).c_str(), flags); }
  static int connect_to(const char* address) {
    const int socket = ::socket(AF_INET, SOCK_DGRAM, 0);
    const sockaddr_in peer{AF_INET, htons(9), {::inet_addr(address)}};
    return ::connect(socket, reinterpret_cast<const sockaddr*>(&peer), sizeof peer) < 0 ? -1 : socket;
  }
  unsigned held() const { return static_cast<unsigned>(labels_->state->word); }

  std::string root_;
};

TEST_F(KernelLabelling, AReadClosesTheNetworkAndAFolder) {
  EXPECT_EQ(attempt([&] { return connect_to("127.0.0.1") | open_at("/public/a", O_WRONLY); }), Outcome());
  EXPECT_EQ(held(), 0U);
  const Outcome sent = attempt([&] { return open_at("/crm/a", O_RDONLY) < 0 ? 0 : connect_to("127.0.0.1"); });
  EXPECT_EQ(sent,
            (Outcome{CORDON_REFUSED, {"read " + root_ + "/crm/a granted", "connect 127.0.0.1:9 keep"}}));
  EXPECT_EQ(held(), 1U);
  EXPECT_EQ(attempt([&] { return open_at("/public/a", O_WRONLY); }),
            refusal("write " + root_ + "/public/a", "keep"));
  EXPECT_EQ(attempt([&] { return connect_to("127.0.0.2") | open_at("/work/a", O_WRONLY); }), Outcome());
}

TEST_F(KernelLabelling, ALabelIsWithheldWhileAnOutletIsOpen) {
  const Outcome withheld = refusal("read " + root_ + "/crm/a", "keep");
  EXPECT_EQ(attempt([&] { return connect_to("127.0.0.1") < 0 ? 0 : open_at("/crm/a", O_RDONLY); }), withheld);
  EXPECT_EQ(attempt([&] { return open_at("/public/a", O_RDWR) < 0 ? 0 : open_at("/crm/a", O_RDONLY); }),
            withheld);
  EXPECT_EQ(held(), 0U);
  EXPECT_EQ(attempt([&] { return ::close(open_at("/public/a", O_RDWR)) | connect_to("127.0.0.2"); }).error,
            0);
  EXPECT_EQ(held(), 1U);
}

TEST_F(KernelLabelling, NoNewNameChangesAFilesMarks) {
  for (const auto& names :
       {std::pair("/crm/a", "/work/b"), {"/work/a", "/public/b"}, {"/public/a", "/work/b"}}) {
    const std::string from = root_ + names.first, to = root_ + names.second;
    EXPECT_EQ(attempt([&] { return ::rename(from.c_str(), to.c_str()); }),
              refusal("rename " + to, "safeguard"));
    EXPECT_EQ(attempt([&] { return ::link(from.c_str(), to.c_str()); }), refusal("link " + to, "safeguard"));
  }
}

TEST_F(KernelLabelling, ACellThatCanHoldNoLabelGetsNothingLabelled) {
  labels_.reset();
  EXPECT_EQ(attempt([&] { return open_at("/crm/a", O_RDONLY); }),
            refusal("read " + root_ + "/crm/a", "safeguard"));
}

}  // namespace
}  // namespace cordon::enforce
