#include "train/config.hpp"

#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

using namespace ds;
using nlohmann::json;

namespace {

Config read(const std::string& text, int ranks = 1, const Arguments& arguments = {}) {
  const test::Scratch scratch;
  return Config::from_file(scratch.write("ds.json", text), ranks, arguments);
}

Config with(const std::string& keys, const Arguments& arguments = {}) {
  return read(R"({"train_batch_size": 8, )" + keys + "}", 1, arguments);
}

std::array<std::int64_t, 3> sizes(const Config& config) {
  return {config.batch, config.micro_batch, config.accumulation};
}

}  // namespace

TEST_CASE("any two batch sizes give the third") {
  const std::string B = R"("train_batch_size": 48,)", b = R"("train_micro_batch_size_per_gpu": 4,)",
                    A = R"("gradient_accumulation_steps": 3,)";
  const std::array texts = {"{" + B + b + "}", "{" + B + A + "}", "{" + b + A + "}", "{" + B + b + A + "}"};
  for (const std::string& text : texts) CHECK(sizes(read(text, 4)) == std::array<std::int64_t, 3>{48, 4, 3});
  CHECK(sizes(read("{" + B + "}", 4)) == std::array<std::int64_t, 3>{48, 12, 1});
  CHECK(sizes(read("{" + b + "}", 4)) == std::array<std::int64_t, 3>{16, 4, 1});
  CHECK_THROWS_WITH(read("{" + A + "}"), Mentions("train_batch_size or train_micro_batch_size_per_gpu is required"));
  CHECK_THROWS_WITH(read("{" + B + "}", 5), Mentions("x 5 ranks = 45"));
  CHECK_THROWS_WITH(read("{" + B + "}", 64), Mentions("x 64 ranks = 64"));
  CHECK_THROWS_WITH(read(R"({"train_micro_batch_size_per_gpu": 1e7, "gradient_accumulation_steps": 1e7})", 1 << 20),
                    Mentions("times gradient_accumulation_steps must be from 1 to 16777216"));
}

TEST_CASE("a file as people write it means the same as a clean one") {
  const Config clean =
      read(R"({"train_batch_size": 8, "bf16": {"enabled": true}, "zero_optimization": {"reduce_bucket_size": 5000},
                               "csv_monitor": {"enabled": true, "output_path": "a//b#c,}"}})");
  const Config written = read(
      "\xEF\xBB\xBF// mine\r\n{\r\n\t\"train_batch_size\": \"8\", # a \"comment\r\n \"bf16\": {\"enabled\": "
      "\"True\",}, /* x,\n} */"
      R"("zero_optimization": {"reduce_bucket_size": 5e3 , }, "csv_monitor": {"enabled": true, "output_path": "a//b#c,}"}, // end
         })");
  CHECK(written.resolved == clean.resolved);
  CHECK(written.csv_folder == "a//b#c,}/DeepSpeedJobName");
  CHECK(written.warnings.empty());
  CHECK(with(R"("bfloat16": {"enabled": true})").dtype == DType::bf16);
  const Config old = with(R"("zero_optimization": true, "allgather_size": 1e6)");
  CHECK(std::pair{old.stage, old.bucket} == std::pair<int, std::int64_t>{1, 1'000'000});
}

TEST_CASE("DeepSpeed's other spellings are taken") {
  const std::string bf16 = R"("bf16": {"enabled": true}, )";
  CHECK(with(bf16 + R"("data_types": {"grad_accum_dtype": "float32"})").gradient_dtype == DType::f32);
  CHECK(with(bf16 + R"("data_types": {"grad_accum_dtype": "bfloat16"})").gradient_dtype == DType::bf16);
  CHECK(with(R"("optimizer": {}, "scheduler": {})").schedule(1).lr == 5e-5F);
  CHECK(with(R"("scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": [0.5]}})").schedule(9999).lr == 0.5F);
  const auto compression = [](const std::string& enabled) {
    return with(R"("amp": {"opt_level": "O1"}, "compression_training": {"layer_reduction": {"enabled": )" + enabled +
                "}}");
  };
  CHECK(compression("false").warnings.empty());
  CHECK_THROWS_WITH(compression("true"), Mentions("compression_training is not implemented"));
}

TEST_CASE("a quoted false turns off what is not implemented") {
  CHECK(with(R"("amp": {"enabled": "False"})").warnings.empty());
}

TEST_CASE("broken syntax is refused with its place") {
  CHECK_THROWS_WITH(read("{\n \"a\": 1\n \"b\": 2}"), Mentions("ds.json:3: not valid JSON"));
  CHECK_THROWS_WITH(read("{\"a\": \"1\\"), Mentions("ds.json:1: not valid JSON"));
  CHECK_THROWS_WITH(with(R"("train_batch_size": 8)"), Mentions("\"train_batch_size\" appears twice"));
  CHECK_THROWS_WITH(read(std::string(100'000, '[')), Mentions("nested more than 64 levels deep"));
  CHECK_THROWS_WITH(read(std::string("{}\0{", 4)), Mentions("has a NUL at byte 2"));
  CHECK_THROWS_WITH(read("# nothing"), Mentions("is empty"));
  CHECK_THROWS_WITH(read("null"), Mentions("one JSON object"));
}

TEST_CASE("a large file takes no quadratic time, and gets no endless message") {
  std::string objects, keys, numbers;
  for (int i = 0; i < 300'000; ++i) objects += "{},";
  CHECK(with(R"("aio": [)" + objects + "]").warnings.empty());
  for (int i = 0; i < 50'000; ++i) keys += "\"key" + std::to_string(i) + "\": 0,";
  const std::vector<std::string> warnings = with(keys).warnings;
  CHECK(warnings.size() == 51);
  CHECK_THAT(warnings.back(), Mentions("49950 more keys"));
  for (int i = 0; i < 65; ++i) numbers += "1,";
  CHECK_THROWS_WITH(with(R"("elasticity": {"enabled": true, "micro_batch_sizes": [)" + numbers + "]}"),
                    Mentions("more than the limit of 64"));
}

TEST_CASE("every fault is reported at once, with its path") {
  const std::string keys = R"("fp16": {"enabled": true}, "bf16": {"enabled": true}, "zero_optimization": {"stage": 4},
      "optimizer": {"type": "Adam", "params": {"lr": -1, "betas": [0.9], "amsgrad": true}}, "amp": {"enabled": true},
      "scheduler": {"type": "OneCycle"})";
  for (const char* fault :
       {"has 8 faults", "fp16.enabled and bf16.enabled", "zero_optimization.stage is 4", "optimizer.params.lr is -1",
        "optimizer.params.betas must", "optimizer.params.amsgrad is not", "amp is not",
        "scheduler.params.cycle_max_lr is required"}) {
    CHECK_THROWS_WITH(with(keys), Mentions(fault));
  }
  CHECK(with(R"("amp": {"enabled": false}, "zero_optimization": {"offload_param": {"device": "none"}})")
            .warnings.empty());
}

TEST_CASE("an unknown key gets a warning with the nearest known one") {
  const Config config = with(R"("zero_optimization": {"stgae": 2})");
  REQUIRE(config.warnings.size() == 1);
  CHECK_THAT(
      config.warnings[0],
      Mentions("zero_optimization.stgae is not a known key, and is ignored; the nearest is zero_optimization.stage"));
}

TEST_CASE("auto is filled from the arguments, or as the Hugging Face Trainer would") {
  const std::string text =
      R"({"train_batch_size": "auto", "train_micro_batch_size_per_gpu": "auto", "gradient_clipping": "auto",
      "bf16": {"enabled": "auto"}, "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto"}},
      "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_max_lr": "auto", "warmup_num_steps": "auto", "total_num_steps": "auto"}}})";
  const Config plain = read(text, 2, {.total_steps = 10});
  CHECK(sizes(plain) == std::array<std::int64_t, 3>{16, 8, 1});
  CHECK((plain.clip == 1 && plain.dtype == DType::f32));
  CHECK(plain.schedule(1).lr == 5e-5F);  // no warm-up
  CHECK(plain.schedule(7).lr == Approx(2.5e-5));

  const Config given = read(
      text, 2,
      {.micro_batch = 3, .accumulation = 2, .warmup_steps = 4, .learning_rate = 0.5, .bf16 = true, .total_steps = 10});
  CHECK(sizes(given) == std::array<std::int64_t, 3>{12, 3, 2});
  CHECK((given.dtype == DType::bf16 && given.accumulator_dtype == DType::f32));
  CHECK(std::pair{given.schedule(2).lr, given.schedule(6).lr} == std::pair{0.0F, 0.5F});
  CHECK(read(given.resolved, 2).resolved == given.resolved);
  CHECK_THROWS_WITH(with(R"("bf16": {"enabled": false})", {.bf16 = true}),
                    Mentions("bf16.enabled is false, but --bf16 says true"));
  const std::string muon = R"("optimizer": {"type": "Muon", "params": {"muon_lr": 0.02}})";
  CHECK(with(muon, {.warmup_steps = 2, .learning_rate = 3e-4}).schedule(9).lr == 0.02F);
  CHECK_THROWS_WITH(
      with(R"("optimizer": {"type": "Muon", "params": {"muon_lr": 1, "adam_lr": 1}})", {.learning_rate = 2}),
      Mentions("nothing for --learning_rate"));
  CHECK_THROWS_WITH(with(R"("optimizer": {"type": "Muon", "params": {"lr": 0, "adam_lr": 1}})"),
                    Mentions("which is 0"));
  const std::string peak = R"(, "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 0.5}})";
  CHECK_FALSE(with(R"("optimizer": {"type": "Muon", "params": {"lr": 0}})" + peak).optimizer.vector_lr);
  CHECK(with(R"("optimizer": {"type": "Muon", "params": {"muon_lr": 1, "adam_lr": 1}})" + peak).optimizer.vector_lr ==
        1);
  const std::string group =
      R"("optimizer": {"type": "SGD", "params": {"lr": 0}}, "parameter_groups": [{"match": "a", "lr": 1}])";
  CHECK_THROWS_WITH(with(group), Mentions("which is 0"));
  CHECK(with(group + peak).groups.at(0).lr == 1);
  CHECK_THROWS_WITH(with(R"("scheduler": {"type": "LRRangeTest"})", {.learning_rate = 0.5}),
                    Mentions("leave out --learning_rate"));
}

TEST_CASE("where DeepSpeed has a quirk, the plain meaning holds") {
  const std::string adam = R"("optimizer": {"type": "adam", "params": {"lr": 0.25, "max_grad_norm": 2}})";
  CHECK(with(adam).clip == 2);
  CHECK(with(adam).optimizer.kind == OptimizerConfig::Kind::adamw);
  CHECK_THROWS_WITH(with(adam + R"(, "gradient_clipping": 1)"), Mentions("optimizer.params.max_grad_norm says 2"));
  CHECK(with(adam +
             R"(, "scheduler": {"type": "WarmupDecayLR", "params": {"warmup_num_steps": 0, "total_num_steps": 9}})")
            .schedule(1)
            .lr == 0.25F);
  CHECK(with(R"("activation_checkpointing": {})").recompute);
  CHECK_FALSE(with(R"("activation_checkpointing": {"enabled": false})").recompute);
  CHECK(with(R"("bf16": {"enabled": true})").gradient_dtype == DType::bf16);
  CHECK(with(R"("bf16": {"enabled": true}, "data_types": {"grad_accum_dtype": "fp32"})").gradient_dtype == DType::f32);
}

TEST_CASE("elasticity chooses DeepSpeed's batch") {
  const json references = json::parse(read_text_file("tests/fixtures/references.json"));
  for (const json& expected : references.at("elasticity")) {
    const Config config = Config::from_json({{"elasticity", expected["section"]}}, expected["ranks"]);
    CHECK(config.batch == expected["batch"]);
    CHECK(config.micro_batch == expected["micro_batch"]);
  }
  CHECK_THROWS_WITH(read(R"({"elasticity": {"enabled": true}})", 11),
                    Mentions("11 ranks cannot share; use one of 1, 2, 3"));
  CHECK_THROWS_WITH(with(R"("elasticity": {"enabled": true})"), Mentions("train_batch_size is chosen by elasticity"));
}
