#pragma once

#include <pthread.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "vmm/channel/messages.hpp"

namespace cordon::vmm {

// How much an action has added to the host's disks, in memory that all its processes share. It starts as
// zeroes. A file costs its length, less any holes that it had before the action came: the action's own holes
// count in full, since a mapping can fill them unseen.
class DiskAccount {
 public:
  // What a name or an extended attribute costs, so that empty files count too.
  static constexpr std::uint64_t kNameCost = 4096;

  class LockedFile;

  // Before the action has a second process.
  void open();

  // Sets aside as much of `wanted` as the disk limit leaves, and says how much that is.
  std::uint64_t reserve(std::uint64_t wanted);
  void release(std::uint64_t bytes);

  // The cell's own opening of a file that has no name or, for one that NFS has hidden, of its folder.
  struct DeletedFile {
    Fd file;
    std::string hidden_name;
    std::uint64_t hidden_cost = 0;
    CORDON_FIELDS(file, hidden_name, hidden_cost)
  };
  // It is credited once nobody else has it open or mapped.
  void watch_deleted(DeletedFile deleted);
  // Credits every such file that has been closed. Not while a file is locked.
  void collect_deleted();
  // The same, if there is no room for `wanted` otherwise.
  void make_room(std::uint64_t wanted);

  std::atomic<bool> has_set_attributes;

 private:
  // A lock that the kernel releases if its holder is killed.
  class Lock {
   public:
    explicit Lock(pthread_mutex_t& mutex, bool waits = true);
    Lock(const Lock&) = delete;
    ~Lock();
    bool held() const { return mutex_ != nullptr; }

   private:
    pthread_mutex_t* mutex_;
  };

  struct SparseFile {
    dev_t device;
    ino_t inode;
    std::uint64_t unpaid_holes;
  };

  static constexpr std::size_t kStripes = 61;

  std::uint64_t room_beside(std::uint64_t used) const;
  bool credit_if_closed(const DeletedFile& deleted);
  void look_at_deleted(std::uint32_t count);

  std::atomic<std::uint64_t> used_;  // the private file system counts for itself
  // Deleted files wait as descriptors in a socket, so that whichever process needs the room can reach them.
  int deleted_in_, deleted_out_;
  std::atomic<std::uint32_t> deleted_count_;
  pthread_mutex_t deleted_mutex_;
  // By inode number. A sparse file that is forgotten has its holes charged again when they are filled.
  std::array<pthread_mutex_t, kStripes> file_mutexes_;
  std::array<std::array<SparseFile, 8>, kStripes> sparse_files_;
};

// Keeps the action's other threads and processes from changing one host file's size, so that measuring it
// before and after a call gives that call's own effect.
class DiskAccount::LockedFile {
 public:
  // The file called `name` in `folder`, or with "" the one that `folder` is. It need not exist.
  LockedFile(DiskAccount& account, int folder, const char* name);

  bool exists() const { return status_.st_mode != 0; }
  bool is_regular() const { return S_ISREG(status_.st_mode); }
  const struct stat& status() const { return status_; }
  std::uint64_t size() const { return status_.st_size; }
  std::uint64_t unpaid_holes() const { return unpaid_holes_; }

  // Charges or credits the change since the file was locked. `at_most` is charged if that cannot be told.
  void settle(int fd, std::uint64_t at_most);
  void pay_for_holes();
  // For a file that is about to be freed.
  void write_off();

 private:
  SparseFile* find_entry();
  void remember(bool has_holes);

  DiskAccount& account_;
  struct stat status_ {};
  std::optional<Lock> lock_;
  std::uint64_t unpaid_holes_ = 0;
};

}  // namespace cordon::vmm
