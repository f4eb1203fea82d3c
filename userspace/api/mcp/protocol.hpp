// What Cordon's MCP server and client share. "Modern" is revision 2026-07-28; "legacy" is every earlier one.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "userspace/api/rpc_message.hpp"

namespace cordon::mcp {

using api::RpcCode;
using api::RpcError;

inline constexpr std::string_view kModernVersion = "2026-07-28";
// Newest first.
inline constexpr std::array<std::string_view, 4> kLegacyVersions = {"2025-11-25", "2025-06-18", "2025-03-26",
                                                                    "2024-11-05"};

// Keys of `_meta`.
inline constexpr const char* kVersionKey = "io.modelcontextprotocol/protocolVersion";
inline constexpr const char* kCapabilitiesKey = "io.modelcontextprotocol/clientCapabilities";
inline constexpr const char* kClientInfoKey = "io.modelcontextprotocol/clientInfo";
inline constexpr const char* kServerInfoKey = "io.modelcontextprotocol/serverInfo";

bool is_legacy_version(std::string_view version);

// Cordon's name and version.
Json implementation();

// For api::request_message and its like. MCP leaves out an id that it does not know, rather than write null.
inline std::string id_text(const Json& id) { return id.is_null() ? "" : dump_json(id); }

// A value for Mcp-Name or Mcp-Param-*, wrapped in base64 where a header could not carry it.
std::string encode_header_value(std::string_view value);
// Throws Error for a wrapper that holds no base64.
std::string decode_header_value(std::string_view value);

}  // namespace cordon::mcp
