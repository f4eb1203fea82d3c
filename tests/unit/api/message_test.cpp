#include <gtest/gtest.h>

#include "userspace/api/mcp/protocol.hpp"
#include "userspace/api/request_json.hpp"
#include "userspace/api/rpc_message.hpp"

namespace cordon::api {
namespace {

constexpr const char* kHuge = "18446744073709551617";

TEST(RpcMessage, WhatIsWrittenReadsBack) {
  const std::string text = request_message("\"a\"", "r\"un", R"({"code":"1"})");
  const auto request = std::get<RpcRequest>(read_message(text, {}));
  EXPECT_EQ(request.id, "\"a\"");
  EXPECT_EQ(request.method, "r\"un");
  EXPECT_EQ(request.params.at("code"), "1");
  EXPECT_EQ(std::get<RpcResponse>(read_message(result_message("7", kHuge), {})).result, kHuge);

  const auto failed = std::get<RpcResponse>(read_message(error_message("7", {RpcCode::kBusy, "a\nb"}), {}));
  EXPECT_EQ(failed.error.value().code(), RpcCode::kBusy);
  EXPECT_STREQ(failed.error.value().what(), "a\nb");
}

TEST(RpcMessage, AnEmptyIdIsLeftOut) {
  EXPECT_EQ(request_message("", "ps", "{}"), R"({"jsonrpc":"2.0","method":"ps","params":{}})");
  EXPECT_EQ(error_message("", {RpcCode::kParseError, "no"}, "[1]"),
            R"({"jsonrpc":"2.0","error":{"code":-32700,"message":"no","data":[1]}})");
}

TEST(RpcMessage, AMalformedOneKeepsItsIdWhereItCan) {
  const std::tuple<const char*, RpcCode, const char*> cases[] = {
      {R"({"id":7,"params":{)", RpcCode::kParseError, "7"},
      {"{\"id\":\"a\\\"\",\x01", RpcCode::kParseError, R"("a\"")"},
      {R"({"params":{,"id":7})", RpcCode::kParseError, "null"},
      {R"({"id":7,"params":[{},{},{},{},{},{},{},{},{}]})", RpcCode::kParseError, "7"},
      {"[]", RpcCode::kInvalidRequest, "null"},
      {R"({"id":7,"method":"ps"})", RpcCode::kInvalidRequest, "7"},
      {R"({"jsonrpc":"2.0","id":[],"method":"ps"})", RpcCode::kInvalidRequest, "null"},
      {R"({"jsonrpc":"2.0","method":"ps","params":[]})", RpcCode::kInvalidParams, ""},
  };
  for (const auto& [text, code, id] : cases) {
    const auto message = std::get<RpcMalformed>(read_message(text, {.values = 8}));
    EXPECT_EQ(message.error.code(), code) << text;
    EXPECT_EQ(message.id, id) << text;
  }
}

TEST(RequestJson, BytesThatAreNotUtf8SurviveTheWire) {
  controller::ActionRequest sent;
  sent.code = "print('\xe9')";
  sent.argv = {"caf\xe9", ""};
  sent.timeout = 1.5;
  const WireRequest received = parse_request(parse_json(dump_json(request_params(sent, true))), false);
  EXPECT_EQ(received.action.code, sent.code);
  EXPECT_EQ(received.action.argv, sent.argv);
  EXPECT_EQ(received.action.timeout, sent.timeout);
  EXPECT_TRUE(received.stream);
}

TEST(RequestJson, AnErrorNamesTheParameter) {
  for (const auto& [params, name] : {std::pair{R"({"code":null})", "code"},
                                     {R"({"code":"","timeuot":1})", "timeuot"},
                                     {R"({"code":"","argv":[1]})", "argv[]"},
                                     {R"({"code":"","tools":[{"name":"twin"},{"name":"twin"}]})", "twin"}}) {
    try {
      parse_request(parse_json(params), false);
      ADD_FAILURE() << params;
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(name), std::string::npos) << error.what();
    }
  }
}

TEST(McpHeader, AnyValueSurvivesAndCannotBreakTheLine) {
  EXPECT_EQ(mcp::encode_header_value("plain name"), "plain name");
  for (const char* value : {"", " a", "a\r\nB: c", "é", "=?base64?YQ==?="}) {
    EXPECT_TRUE(mcp::encode_header_value(value).starts_with("=?base64?")) << value;
    EXPECT_EQ(mcp::decode_header_value(mcp::encode_header_value(value)), value);
  }
}

}  // namespace
}  // namespace cordon::api
