// Some of the logs' records, with the proof that they stand in those logs' chains.
//
// A line ends with its id and its `prev`. So a record that is left out is given as the state of SHA-256 just
// before those. From that, anyone can check how it links its neighbours, and nobody can read it.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/audit/search.hpp"
#include "userspace/audit/verify.hpp"

namespace cordon::audit {

// Each log's part runs from its first match to its last, or on to the next of `anchors` that the log holds.
// Throws Error if a log is damaged there, or if there are anchors and none lies that far on.
void write_extract(std::span<const Store> logs, const Query& query, const std::vector<Head>& anchors,
                   const std::function<void(std::string_view)>& write);

struct ExtractVerification {
  // What comes from one log.
  struct Part {
    std::string host;
    std::uint64_t first_seq = 0, records = 0, left_out = 0;
    Head head;
    bool is_proven = false;  // it ends at one of the anchors
  };
  std::vector<Part> parts;
  std::optional<Damage> damage;
};

// Throws Error if the file is no extract.
ExtractVerification verify_extract(const std::string& path, const std::vector<Head>& anchors);

}  // namespace cordon::audit
