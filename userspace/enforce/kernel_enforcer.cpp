#include "userspace/enforce/kernel_enforcer.hpp"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <csignal>
#include <unordered_map>

#include "base/error.hpp"
#include "bpf/maps.h"
#include "bpf/operation.h"
#include "userspace/enforce/confined_child.hpp"
#include "userspace/enforce/programs.hpp"
#include "userspace/enforce/ring.hpp"

namespace cordon::enforce {

// Owns one policy's entries in the `chunks` map.
class KernelPolicy {
 public:
  KernelPolicy(std::shared_ptr<const Programs> programs, std::uint64_t id)
      : programs_(std::move(programs)), id_(id) {}
  KernelPolicy(const KernelPolicy&) = delete;
  KernelPolicy& operator=(const KernelPolicy&) = delete;
  ~KernelPolicy() {
    for (cordon_chunk_key key{id_, 0}; key.number < chunks_; ++key.number) {
      bpf_map_delete_elem(programs_->chunks(), &key);
    }
  }

  std::uint64_t id() const { return id_; }

  void append(std::span<const std::uint32_t> words) {
    cordon_chunk chunk{};
    std::ranges::copy(words, chunk.words);
    const cordon_chunk_key key{id_, chunks_};
    check(bpf_map_update_elem(programs_->chunks(), &key, &chunk, BPF_NOEXIST), "give the kernel a policy");
    ++chunks_;
  }

 private:
  std::shared_ptr<const Programs> programs_;
  std::uint64_t id_;
  std::uint64_t chunks_ = 0;
};

// Owns the entries of the `cells` map, each until its cell has gone.
class BoundCells {
 public:
  struct Cell {
    Fd init;  // also keeps the key from going to another namespace, and so to another cell
    std::uint32_t key = 0;
    std::shared_ptr<const KernelPolicy> policy;
    std::shared_ptr<KernelLabels> labels;
    std::uint64_t delivered = 0;
  };

  explicit BoundCells(std::uint32_t ring_bytes)
      : programs(std::make_shared<Programs>(ring_bytes)), ring(programs->ring()) {}
  BoundCells(const BoundCells&) = delete;
  BoundCells& operator=(const BoundCells&) = delete;
  ~BoundCells() { forget_gone(-1); }

  void retire(std::uint64_t cookie) {
    ::syscall(SYS_pidfd_send_signal, bound.at(cookie).init.get(), SIGKILL, nullptr, 0);
    retired_.push_back(cookie);
    forget_gone(0);
  }

  // A namespace's first process ends only after all the others.
  void forget_gone(int timeout_ms) {
    std::erase_if(retired_, [&](std::uint64_t cookie) {
      const Cell& cell = bound.at(cookie);
      pollfd init{cell.init.get(), POLLIN};
      if (TEMP_FAILURE_RETRY(::poll(&init, 1, timeout_ms)) != 1) return false;
      bpf_map_delete_elem(programs->cells(), &cell.key);
      return bound.erase(cookie) == 1;
    });
  }

  std::shared_ptr<const Programs> programs;
  Ring ring;
  std::shared_ptr<LabelSlots> label_slots;        // mapped at their first use
  std::unordered_map<std::uint64_t, Cell> bound;  // by cookie
  std::uint64_t last_id = 0;                      // of cookies and policies

 private:
  std::vector<std::uint64_t> retired_;
};

namespace {

// A handle on one entry of BoundCells.
class CellBinding final : public Binding {
 public:
  CellBinding(std::shared_ptr<BoundCells> cells, std::uint64_t cookie)
      : cells_(std::move(cells)), cookie_(cookie) {}
  ~CellBinding() override { cells_->retire(cookie_); }

  std::uint64_t cookie() const override { return cookie_; }

  std::uint64_t lost() const override {
    const BoundCells::Cell& cell = cells_->bound.at(cookie_);
    cordon_cell counted{};
    check(bpf_map_lookup_elem(cells_->programs->cells(), &cell.key, &counted), "count an action's events");
    return counted.events - cell.delivered;
  }

  std::shared_ptr<void> bind_action(std::uint64_t action,
                                    std::shared_ptr<const KernelPolicy> policy) override {
    if (policy == cells_->bound.at(cookie_).policy) return nullptr;
    const cordon_action_key key{cookie_, action};
    const std::uint64_t id = policy->id();
    check(bpf_map_update_elem(cells_->programs->action_policies(), &key, &id, BPF_NOEXIST),
          "put a command under BPF LSM");
    return {nullptr, [programs = cells_->programs, key, kept = std::move(policy)](void*) {
              bpf_map_delete_elem(programs->action_policies(), &key);
            }};
  }

 private:
  std::shared_ptr<BoundCells> cells_;
  std::uint64_t cookie_;
};

// Attaching succeeds even where the programs will never be called, so only a refusal is proof.
void prove(KernelEnforcer& enforcer) {
  ConfinedChild canary([] { return ::open("/", O_RDONLY | O_CLOEXEC) < 0 ? errno : 0; });
  const auto binding = enforcer.bind(canary.identity(), enforcer.upload({}));
  canary.start();
  const bool refused = canary.wait() == CORDON_REFUSED;
  bool reported = false;
  enforcer.drain([&](const Event& event) {
    reported = event.cookie == binding->cookie() && event.operation == CORDON_OP_LIST && event.target == "/";
  });
  if (!refused || !reported) {
    throw Error("the BPF programs did not refuse their canary; add bpf to the kernel's lsm= parameter");
  }
}

}  // namespace

KernelEnforcer::Loaded KernelEnforcer::load(const Options& options) {
  try {
    std::unique_ptr<KernelEnforcer> enforcer(
        new KernelEnforcer(std::make_shared<BoundCells>(options.ring_bytes)));
    prove(*enforcer);
    return {.enforcer = std::move(enforcer)};
  } catch (const Error& error) {
    return {.reason = error.what()};
  }
}

std::vector<int> KernelEnforcer::held_fds() const { return cells_->programs->held_fds(); }

std::shared_ptr<const KernelPolicy> KernelEnforcer::upload(std::span<const std::uint32_t> words) {
  auto policy = std::make_shared<KernelPolicy>(cells_->programs, ++cells_->last_id);
  for (std::size_t start = 0; start < words.size(); start += CORDON_CHUNK_WORDS) {
    policy->append(words.subspan(start, std::min<std::size_t>(CORDON_CHUNK_WORDS, words.size() - start)));
  }
  return policy;
}

std::unique_ptr<Binding> KernelEnforcer::bind(const CellIdentity& cell,
                                              std::shared_ptr<const KernelPolicy> policy) {
  constexpr int kKernelMinorBits = 20;
  cells_->forget_gone(0);
  BoundCells::Cell entry{duplicate(cell.init), static_cast<std::uint32_t>(cell.pid_namespace),
                         std::move(policy), cell.labels};
  const cordon_cell value{
      .cookie = ++cells_->last_id,
      .policy = entry.policy->id(),
      .private_device = major(cell.private_device) << kKernelMinorBits | minor(cell.private_device),
      .label_slot = cell.labels ? cell.labels->slot : 0};
  cells_->programs->bind({value, entry.key});
  cells_->bound.emplace(value.cookie, std::move(entry));
  return std::make_unique<CellBinding>(cells_, value.cookie);
}

std::shared_ptr<KernelLabels> KernelEnforcer::new_labels() {
  cells_->forget_gone(0);
  if (!cells_->label_slots)
    cells_->label_slots = std::make_shared<LabelSlots>(cells_->programs->label_states());
  return cells_->label_slots->take();
}

int KernelEnforcer::ring_fd() const { return cells_->programs->ring(); }

bool KernelEnforcer::drain(const std::function<void(Event)>& handle) {
  return cells_->ring.drain([&](Event event) {
    if (const auto cell = cells_->bound.find(event.cookie); cell != cells_->bound.end())
      ++cell->second.delivered;
    handle(std::move(event));
  });
}

}  // namespace cordon::enforce
