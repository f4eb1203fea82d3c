// Policy enforcement by the BPF LSM programs in bpf/. After load(), use everything here from one thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>
#include "userspace/enforce/kernel_labels.hpp"

namespace cordon::enforce {

// The kernel refused an operation or, if `allowed`, passed one that the policy watches.
struct Event {
  std::uint64_t cookie = 0;     // Binding::cookie()
  std::uint32_t operation = 0;  // enum cordon_operation
  std::uint32_t rule = 0;
  bool allowed = false;
  std::string target;        // as in vmm::Access
  std::uint64_t action = 0;  // of a session, or 0
  std::uint32_t labels = 0;  // that it gave
  std::chrono::steady_clock::time_point time{};
};

class BoundCells;

// Compiled tables in the kernel. They are freed with the last handle and the last binding that uses them.
class KernelPolicy;

// What the programs know a cell by. The first three come from vmm::Jailed.
struct CellIdentity {
  int init = -1;  // pidfd, borrowed for the call
  std::uint64_t pid_namespace = 0;
  std::uint64_t private_device = 0;
  std::shared_ptr<KernelLabels> labels = {};  // without them, what would give a label is refused
};

// Keeps a cell under a policy. Destroying it kills what is left of the cell, which stays bound until it is
// gone, so no order of destruction leaves a guest unenforced.
class Binding {
 public:
  virtual ~Binding() = default;
  // Names this binding in events, and is never used again.
  virtual std::uint64_t cookie() const = 0;
  // Events that drain() has not delivered. Once the cell is gone and the ring drained, they are lost.
  virtual std::uint64_t lost() const = 0;
  // While the result lives, the tasks of one action of a session have `policy` in place of the cell's. Throws
  // Error.
  virtual std::shared_ptr<void> bind_action(std::uint64_t action,
                                            std::shared_ptr<const KernelPolicy> policy) = 0;
};

// Owns the loaded programs, and puts cells under them.
class KernelEnforcer {
 public:
  struct Options {
    std::uint32_t ring_bytes = 1U << 20;  // a power of two, at least 8 KiB
  };
  struct Loaded {
    std::unique_ptr<KernelEnforcer> enforcer;
    std::string reason;  // why there is none, with the remedy
  };

  // Loads and attaches the programs, and proves them by a canary denial. Does not throw.
  static Loaded load(const Options& options);
  static Loaded load() { return load(Options{}); }

  // For SpawnerOptions::held: the programs stay attached while any process keeps these open.
  std::vector<int> held_fds() const;

  // These two throw Error. Bind before sending the cell its Start.
  std::shared_ptr<const KernelPolicy> upload(std::span<const std::uint32_t> words);
  std::unique_ptr<Binding> bind(const CellIdentity& cell, std::shared_ptr<const KernelPolicy> policy);

  // For one cell. Throws Error.
  std::shared_ptr<KernelLabels> new_labels();

  // Readable while events wait. The enforcer owns it.
  int ring_fd() const;
  // Delivers every event that waited at the call, and at most one ring's worth. Returns true if it stopped at
  // that bound: call it again then, without waiting for ring_fd(). `handle` must not call drain().
  bool drain(const std::function<void(Event)>& handle);

 private:
  explicit KernelEnforcer(std::shared_ptr<BoundCells> cells) : cells_(std::move(cells)) {}

  std::shared_ptr<BoundCells> cells_;
};

}  // namespace cordon::enforce
