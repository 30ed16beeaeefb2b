#include "base/words.hpp"
#include "cluster/dice.hpp"
#include "cluster/forwarding.hpp"
#include "cluster/progress.hpp"
#include "cluster/secrets.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

using namespace ds;

namespace {

std::string value_of(const std::string& text) {
  Environment host{{"H", "host"}};
  ds::apply(parse_env_file(text, "env"), host);
  return host.at("A");
}

}  // namespace

TEST_CASE(".deepspeed_env as people write it") {
  CHECK(value_of("# comment\n\n  A = a b=c \r\n") == "a b=c");
  CHECK(value_of("export A=1 # one") == "1");
  CHECK(value_of("A=a#b") == "a#b");
  CHECK(value_of("A= # nothing").empty());
  CHECK(value_of(R"(A=" $H \"x\" # y " # z)") == R"( host "x" # y )");
  CHECK(value_of("A='$H'") == "$H");
  CHECK(value_of("A=\"/my dir\":$H") == "/my dir:host");
  CHECK(value_of("A=$H/${H}x$UNSET${UNSET:-d}\\$H$1$") == "host/hostxd$H$1$");
  CHECK(value_of(R"(A=/opt/bin:"$H" # "why")") == "/opt/bin:host");
  CHECK(value_of(R"(A="$H":"/x #y":z)") == "host:/x #y:z");
  CHECK(value_of(R"(A=it's 5" wide)") == R"(it's 5" wide)");
  for (const std::string kept : {R"(--cfg='{"k":1}')", R"(-DNAME=\"x\")", R"(--name='"a b"')"})
    CHECK(value_of("A=" + kept) == kept);
  CHECK(value_of(R"(A=--note=don't --x="a #b" # isn't)") == "--note=don't --x=a #b");
  for (const std::string kept : {R"(--cfg='{"k":"a #b"}')", R"({"k":"a \" #b"})", "it's", "#1", R"(C:\)"})
    CHECK(value_of("A=" + kept + " # isn't") == kept);
  for (const std::string kept : {R"(-D'N="x"')", R"x(-c'print("x")')x", "-I'inc'", "pa5'9x", "users'", R"([a"b)"}) {
    for (const char* comment : {"", " # don't", " # the users' own"}) CHECK(value_of("A=" + kept + comment) == kept);
  }
  CHECK(value_of(R"(A=-I'inc' --x="a b" --y='z')") == "-I'inc' --x=a b --y='z'");
  CHECK(value_of("A=-rpath,'$ORIGIN/lib',$H") == "-rpath,'$ORIGIN/lib',host");
  CHECK(value_of(R"(A=["h='$H'"])") == R"(["h='host'"])");
  CHECK(value_of(R"(A=-DH=\'$H\')") == R"(-DH=\'host\')");
  CHECK(value_of(R"(A=["$H"])") == R"(["host"])");
  CHECK(value_of("A=1\nA=$A$A") == "11");
  CHECK(value_of(R"(A={"k": 'v'} `id`)") == R"({"k": 'v'} `id`)");
}

TEST_CASE("a bad environment file is refused by line, without showing the line") {
  for (const char* line : {"hunter2", "1A=hunter2", "A='hunter2", "A=$(hunter2)", "A=${hunter2", "=hunter2"}) {
    const std::string error = test::error_of([&] { value_of(std::string("B=1\n") + line); });
    CHECK(error.starts_with("env:2: "));
    CHECK(error.find("hunter2") == std::string::npos);
  }
  std::string doubling = "A=x\n";
  for (int i = 0; i < 60; ++i) doubling += "A=$A$A\n";
  CHECK_THROWS_WITH(value_of(doubling), Mentions("grows past"));
  std::string copies = "A=" + std::string(100'000, 'x');
  for (int i = 0; i < 50'000; ++i) copies += fmt::format("\nB{}=$A", i);
  CHECK_THROWS_WITH(value_of(copies), Mentions("env:84: the variables grow past the limit of 8.00 MiB"));
}

TEST_CASE("property: a quoted value comes back byte for byte, and any text is read or refused by line") {
  test::Dice dice(5);
  const std::vector<std::string> pieces = {"x", " ",  "\t", "#", "$", "H", "{",        "}",
                                           "(", "\\", "\"", "'", "=", "`", "\xC3\xA9", "\xff"};
  for (int round = 0; round < 3000; ++round) {
    const std::string value = dice.jumble(pieces, 10);
    std::string quoted;
    for (const char c : value) quoted += c == '$' || c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
    INFO(value);
    REQUIRE(value_of(dice.pick({"A=", "export A = "}) + '"' + quoted + '"' + dice.pick({"", " # c", "\r\n"})) == value);
    if (value.find('\'') == std::string::npos) REQUIRE(value_of("A='" + value + "'") == value);
    const std::string error = test::error_of([&] { value_of("A=" + value); });
    REQUIRE((error.empty() || error.starts_with("env:1: ")));
  }
}

TEST_CASE("which variables travel, and which wins") {
  const test::Scratch scratch;
  scratch.write("home/.deepspeed_env", "A=home\nB=home\nNCCL_ALGO=file");
  scratch.write("work/.deepspeed_env",
                "\xEF\xBB\xBF"
                "B=work\nC=work");
  Environment launcher{{"HOME", scratch.path() / "home"},
                       {"NCCL_ALGO", "ring"},
                       {"NCCL_IB_HCA", "mlx"},
                       {"HF_HOME", "/hf"},
                       {"HTTPS_PROXY", "p"},
                       {"VIRTUAL_ENV", "/venv"},
                       {"PATH", "/mine"},
                       {"OTHER", "o"},
                       {"ASKED", "$x"}};
  const auto arrived = [&](const std::vector<std::string>& exports) {
    Environment host{{"PATH", "/bin"}};
    ds::apply(forwarded_variables(launcher, scratch.path() / "work", exports), host);
    return join(host.entries(), " ");
  };
  CHECK(arrived({"ASKED", "C=flag"}) ==
        "A=home ASKED=$x B=work C=flag HF_HOME=/hf HTTPS_PROXY=p NCCL_ALGO=file NCCL_IB_HCA=mlx PATH=/venv/bin:/bin "
        "VIRTUAL_ENV=/venv");
  CHECK_THROWS_WITH(arrived({"ABSENT"}), Mentions("--export ABSENT: that variable is not set"));
  launcher["AISC_JOB_NAME"] = "j";
  launcher["DS_ENV_FILE"] = scratch.write("other", "Z=1");
  CHECK(arrived({}) == "HF_HOME=/hf HTTPS_PROXY=p NCCL_ALGO=ring PATH=/venv/bin:/bin VIRTUAL_ENV=/venv Z=1");
  launcher["DS_ENV_FILE"] = "absent";
  CHECK_THROWS_WITH(arrived({}), Mentions("DS_ENV_FILE names absent"));
}

TEST_CASE("secrets are masked") {
  for (const char* name : {"HF_TOKEN", "WANDB_API_KEY", "AZUREML_RUN_TOKEN", "MLFLOW_TRACKING_PASSWORD",
                           "AWS_SECRET_ACCESS_KEY", "MYSQL_PWD", "GITHUB_PAT", "SLACK_WEBHOOK_URL"})
    CHECK(mask_value(name, "v") == "***");
  CHECK(mask_value("TOKENIZERS_PARALLELISM", "v") == "v");
  CHECK(mask_value("https_proxy", "http://me:p@ss@proxy:80") == "http://***@proxy:80");
  CHECK(join(mask_arguments({"train.py", "--hf-token", "s", "--api_key=s", "hub.token=s", "--max_tokens", "5"}), " ") ==
        "train.py --hf-token *** --api_key=*** hub.token=*** --max_tokens 5");
  CHECK(mask_value("PWD", "/home/me") == "/home/me");
  CHECK(mask_value("DATA", "https://me:pw@store/x?sv=1&sig=s") == "https://***@store/x?***");
  CHECK(mask_value("DATA", "https://me:p?w@store/x") == "https://***");
  CHECK(join(mask_arguments({"--data", "s3://b/x?sig=s", "--data=s3://b/x?sig=s", "--key=a://u@h/s", "--key", "a=s"}),
             " ") == "--data s3://b/x?*** --data=s3://b/x?*** --key=*** --key ***");
}

TEST_CASE("the progress page joins a worker to its agent, and is harmless without one") {
  Progress agent = Progress::create();
  const Fd descriptor = agent.take_descriptor();
  ::setenv(kProgressVariable, std::to_string(descriptor.get()).c_str(), 1);
  const Progress worker = Progress::from_environment();
  CHECK(agent.step() == -1);
  worker.report(3, 17);
  agent.set_stop_reason(StopReason::failure);
  CHECK(agent.step() == 3);
  CHECK(agent.collectives() == 17);
  CHECK(worker.stop_reason() == StopReason::failure);

  ::setenv(kProgressVariable, "999", 1);
  const Progress alone = Progress::from_environment();
  ::unsetenv(kProgressVariable);
  alone.report(1, 1);
  CHECK(alone.stop_reason() == StopReason::none);
}
