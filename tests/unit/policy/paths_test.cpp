// Path rules against real folders and links.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "userspace/policy/host_paths.hpp"
#include "userspace/policy/tables.hpp"

namespace cordon::policy {
namespace {

namespace fs = std::filesystem;

class Paths : public testing::Test {
 protected:
  void SetUp() override {
    root_ = fs::canonical(testing::TempDir()) / "cordon-XXXXXX";
    ASSERT_TRUE(::mkdtemp(root_.data()));
    for (const char* folder : {"@/data/sub", "@/work", "@/secret"}) fs::create_directories(at(folder));
  }
  void TearDown() override { fs::remove_all(root_); }

  // '@' stands for the test's folder.
  std::string at(std::string text) const {
    for (std::size_t found; (found = text.find('@')) != text.npos;) text.replace(found, 1, root_);
    return text;
  }
  void link(const std::string& name, const std::string& target) { fs::create_symlink(at(target), at(name)); }
  void write(const std::string& name, const std::string& text = "") {
    fs::create_directories(parent_of(at(name)));
    std::ofstream(at(name)) << at(text);
  }

  void use(const std::string& policy, const Grants& grants = {}, const std::string& ceiling = "") {
    compiled_ = compile(load_text({at(policy)}, {at(ceiling)}), grants);
  }
  std::string error_from(const std::string& policy, const Grants& grants, const std::string& ceiling = "") {
    try {
      use(policy, grants, ceiling);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  // As ls shows them.
  std::string rights(const std::string& path, bool is_private = false) const {
    std::string letters;
    for (const Access access : kAccesses) {
      letters += decide_path(*compiled_, at(path), access, is_private).allowed
                     ? "rwx"[static_cast<int>(access)]
                     : '-';
    }
    return letters;
  }
  bool has_flag(const std::string& path, cordon_right flag) const {
    const cordon_tables tables = compiled_->tables();
    return cordon_row(&tables, cordon_walk(&tables, cordon_start(&tables, 0), at(path)), CORDON_ROW_RIGHTS) &
           flag;
  }

  std::string root_;
  std::shared_ptr<const Compiled> compiled_;
};

TEST_F(Paths, WithNoPolicyOnlyTheRuntimeIsGranted) {
  use("");
  EXPECT_EQ(rights(fs::canonical("/usr/bin/python3")), "r-x");
  EXPECT_EQ(rights("/usr/bin/sort"), "r--");
  EXPECT_EQ(rights("/dev/null"), "rw-");
  for (const char* path :
       {"/", "/etc", "/etc/passwd", "/etc/ssl/private/key", "/usr/lib2", "/dev/null2", "@"}) {
    EXPECT_EQ(rights(path), "---") << path;
  }
  EXPECT_EQ(rights("/tmp/a", true), "rw-");
  EXPECT_TRUE(has_flag("/", CORDON_LEADS_TO_GRANT) && has_flag("/etc", CORDON_LEADS_TO_GRANT));
  EXPECT_FALSE(has_flag("/home", CORDON_LEADS_TO_GRANT));
  EXPECT_TRUE(has_flag("/etc/gitconfig", CORDON_ABSENT));
}

TEST_F(Paths, OnlyDenyRulesReachTheRuntime) {
  use("files.read = ['@']", {},
      "files = {read = [], write = [], deny = ['/usr/bin/sort', '/etc/gitconfig']}\nexec.allow = []");
  EXPECT_EQ(rights(fs::canonical("/usr/bin/python3")), "r-x");
  EXPECT_EQ(rights("/dev/null"), "rw-");
  EXPECT_EQ(rights("/usr/bin/sort"), "---");
  EXPECT_EQ(rights("@/data"), "---");
  EXPECT_FALSE(has_flag("/etc/gitconfig", CORDON_ABSENT) || has_flag("@", CORDON_LEADS_TO_GRANT));
}

TEST_F(Paths, OddSpellingsMeanTheSame) {
  use("files.read = ['@//données/./x/', '@/a\\[1\\]\\*']");
  EXPECT_EQ(rights("@/données/x/y"), "r--");
  EXPECT_EQ(rights("@/a[1]*"), "r--");
  EXPECT_EQ(rights("@/a[1]b"), "---");
}

TEST_F(Paths, ARuleThroughALinkBindsItsTarget) {
  link("@/alias", "data");
  link("@/work/hidden", "../secret");
  use("files = {read = ['@/alias/*.csv', '@/secret'], write = ['@/work'], deny = ['@/work/hidden/key']}");
  EXPECT_EQ(rights("@/data/a.csv"), "r--");
  EXPECT_EQ(rights("@/secret/key"), "---");
  EXPECT_EQ(rights("@/work/hidden"), "r--") << "removing the link would lift the deny rule";
}

TEST_F(Paths, ALinkThatAnActionCouldHaveMadeWidensNothing) {
  link("@/work/planted", "@/secret");
  use("files = {write = ['@/work'], read = ['@/work/planted']}\nexec.allow = ['@/work/planted/*']");
  EXPECT_EQ(rights("@/secret/key"), "---");
  EXPECT_TRUE(has_flag("@/work", CORDON_NO_LINK));
  EXPECT_FALSE(has_flag("@/work/other", CORDON_NO_LINK));
  use("files = {write = ['@/work'], read = ['@/secret']}", {}, "files.read = ['@/work', '@/work/planted']");
  EXPECT_EQ(rights("@/secret/key"), "---");
  EXPECT_NE(error_from("", {.input = at("@/work/planted"), .output = at("@/work")}).find("is not followed"),
            std::string::npos);
}

TEST_F(Paths, GuestNamesApplyThroughMounts) {
  use("files.deny = ['/input/key', '**/input/*/b', '/m/c']\nexec.allow = ['/output/build/*']\n"
      "mounts = [{host = '@/secret', guest = '/m'}]",
      {.input = at("@/data"), .output = at("@/work")});
  for (const char* path : {"@/data/key", "@/data/sub/b", "@/secret/c"})
    EXPECT_EQ(rights(path), "---") << path;
  EXPECT_EQ(rights("@/data/b"), "r--");
  EXPECT_EQ(rights("@/secret/d"), "r--");
  EXPECT_EQ(rights("@/work/build/tool"), "rwx");
  EXPECT_EQ(rights("@/work/tool"), "rw-");
  EXPECT_EQ(rights("/output/build/tool", true), "rwx");
}

TEST_F(Paths, AMountsNameCannotBorrowACeilingsExecBound) {
  use("exec.allow = ['@/work']\nmounts = [{host = '@/work', guest = '/opt/approved'}]", {},
      "exec.allow = ['/opt/approved']");
  EXPECT_EQ(rights("@/work/tool"), "r--");
}

TEST_F(Paths, WhatACeilingForbidsCannotBeRequested) {
  const std::string mount = "mounts = [{host = '@/data', guest = '/m', mode = 'write'}]";
  EXPECT_EQ(error_from("", {.input = at("@/secret")}, "files.read = ['@/data']"),
            at("cannot use --input @/secret: ceiling1.toml:1 forbids it"));
  EXPECT_EQ(error_from("", {.input = at("@/data")}, "files.read = ['@/data']"), "");
  EXPECT_NE(error_from("", {.output = at("@/work")}, "files.write = []"), "");
  EXPECT_NE(error_from("", {.program = "/usr/bin/sort"}, "exec.allow = []"), "");
  EXPECT_NE(error_from("", {.input = at("@/missing")}), "");
  EXPECT_NE(error_from(mount, {}, "files.write = ['@/work']"), "");
  EXPECT_NE(error_from(mount, {}, "mounts = [{host = '@'}]"), "");
  EXPECT_EQ(error_from(mount, {}, "mounts = [{host = '@', mode = 'write'}]"), "");
}

TEST_F(Paths, SecretsLogsAndPoliciesAreProtected) {
  const std::string secret =
      "network.allow = [{host = 'a.test', ports = [1], secret = {header = 'K', file = '@/secret/k'}}]";
  write("@/work/policy.toml", "files.write = ['@']\n" + secret);
  compiled_ =
      compile(load({{at("@/work/policy.toml")}, {}, at("@/none")}), {.protected_paths = {at("@/log")}});
  EXPECT_EQ(rights("@/secret/k"), "---");
  EXPECT_EQ(rights("@/log/audit.jsonl"), "---");
  EXPECT_EQ(rights("@/work/policy.toml"), "r--");
  EXPECT_NE(error_from(secret, {}, "files.deny = ['@/secret']"), "");
  EXPECT_EQ(error_from(secret, {}, "files.deny = ['@/secret']\n" + secret), "");
}

TEST_F(Paths, EverySystemCeilingAppliesAndABadOneStopsTheLoad) {
  write("@/ceiling.d/a.conf", "limits.processes = 3");
  const Sources sources{.system_ceilings = at("@/ceiling.d")};
  EXPECT_EQ(load(sources)->limits().processes, 3U);
  link("@/ceiling.d/b.toml", "../target");
  EXPECT_THROW(load(sources), InvalidPolicy) << "missing";
  write("@/target");
  EXPECT_THROW(load(sources), InvalidPolicy) << "empty";
  EXPECT_THROW(load({.system_ceilings = at("@/ceiling.d/a.conf")}), InvalidPolicy);
}

TEST_F(Paths, AVirtualEnvironmentGrantsNothingAroundIt) {
  write("@/home/bin/python3.12");
  write("@/work/pyvenv.cfg", "home = @/home/bin\r\n");
  fs::create_directory(at("@/work/bin"));
  link("@/work/bin/python", "@/home/bin/python3.12");
  use("python.interpreter = '@/work/bin/python'");
  EXPECT_EQ(rights("@/home/bin/python3.12"), "r-x");
  for (const char* path :
       {"@/home/lib/python3.12/os.py", "@/work/lib/python3.12/site-packages/a.py", "@/work/pyvenv.cfg"}) {
    EXPECT_EQ(rights(path), "r--") << path;
  }
  for (const char* path :
       {"@/home/.ssh", "@/home/bin/tool", "@/home/lib/notes", "@/work/.env", "@/work/lib/app.py"}) {
    EXPECT_EQ(rights(path), "---") << path;
  }
}

TEST_F(Paths, NamingAnInterpreterOpensNothingPastACeiling) {
  write("@/secret/key");
  use("python.interpreter = '@/secret/key'", {}, "files.read = []");
  EXPECT_EQ(rights("@/secret/key"), "---");
  write("@/work/bin/python3");
  write("@/work/conda-meta/history");
  link("@/work/share", "@/secret");
  use("python.interpreter = '@/work/bin/python3'", {}, "files.read = []");
  EXPECT_EQ(rights("@/work/bin/python3"), "r-x");
  EXPECT_EQ(rights("@/secret/key"), "---");
}

TEST_F(Paths, LandlockRootsHoldEveryGrant) {
  use("files = {read = ['@/data/*/x', '@/data/sub'], write = ['@/work/new.txt']}");
  std::vector<std::pair<std::string, bool>> roots;
  for (const vmm::Root& root : compiled_->roots) {
    EXPECT_TRUE(root.path != "/" && root.path != "/etc" && root.path != "/dev");
    if (is_within(root.path, root_)) roots.emplace_back(root.path, root.writable);
  }
  EXPECT_EQ(roots, (decltype(roots){{at("@/data"), false}, {at("@/work"), true}}));
}

TEST_F(Paths, AThousandRulesFitAndAnExplosionIsRefused) {
  std::string grants;
  std::string denials;
  std::string explosive;
  for (int i = 0; i < 900; ++i)
    grants += "'/srv/team" + std::to_string(i * 7919) + (i % 2 ? "/**/*.log'," : "/data',");
  for (int i = 0; i < 100; ++i) denials += "'**/*secret" + std::to_string(i * 31) + "*',";
  use("files = {write = [" + grants + "], deny = [" + denials + "]}");
  EXPECT_EQ(rights("/srv/team7919/a/b.log"), "rw-");
  EXPECT_EQ(rights("/srv/team7919/a/my-secret31.log"), "---");
  for (int i = 0; i < 24; ++i) explosive += "'**/a" + std::to_string(i) + "/**/b" + std::to_string(i) + "',";
  EXPECT_NE(error_from("files.deny = [" + explosive + "]", {}).find("size limit"), std::string::npos);
}

TEST_F(Paths, ManyDenyRulesOfEveryKindDoNotMultiply) {
  std::string names;
  for (int i = 0; i < 30; ++i) names += "'**/name" + std::to_string(i) + "',\n";
  use("files.write = ['@']\nfiles.deny_write = [" + names + "]");
  EXPECT_EQ(rights("@/name7/name3/a"), "r--");
  use("files.write = ['@']", {}, "report_only = true\nfiles.deny = [" + names + "]");
  EXPECT_EQ(compiled_->rule_name(decide_path(*compiled_, at("@/name7/a"), Access::kWrite).rule),
            "ceiling1.toml:9");
}

TEST(MountTable, ADenyRuleFollowsBindMountsBothWays) {
  const MountTable table(
      "1 0 8:1 / / rw - ext4 a rw\n"
      "2 1 8:1 /srv/app /mnt/my\\040app rw - ext4 a rw\n"
      "3 1 8:1 /home/u/.ssh /keys rw - ext4 a rw\n"
      "4 1 0:5 / /dev rw - devtmpfs d rw\n"
      "5 1 0:5 /null /dev/zero rw - devtmpfs d rw\n");
  const auto aliases = [&](std::string_view glob) {
    std::string all;
    for (const Glob& alias : table.aliases(Glob::parse(glob))) all += alias.text() + ";";
    return all;
  };
  EXPECT_EQ(aliases("/srv/*/key"), "/mnt/my app/key;");
  EXPECT_EQ(aliases("/srv"), "/mnt/my app;");
  EXPECT_EQ(aliases("/mnt/my app/*.pem"), "/srv/app/*.pem;");
  EXPECT_EQ(aliases("**/.ssh"), "/keys;");
  EXPECT_EQ(aliases("**/.env"), "");
  EXPECT_EQ(aliases("/dev/zero"), "");
}

}  // namespace
}  // namespace cordon::policy
