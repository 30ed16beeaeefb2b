#include <fmt/core.h>

#include "train/config/readers.hpp"

namespace ds {
namespace {

using Kind = OptimizerConfig::Kind;

// The Hugging Face Trainer's, which fills "auto" and stands in for a missing optimizer.
constexpr double trainer_lr = 5e-5;

void read_betas(Section& params, double beta2, OptimizerConfig& optimizer) {
  const std::vector<double> betas = params.numbers("betas", {0.9, beta2}, below_one);
  if (betas.size() != 2) return params.error("betas", "must be a list of two numbers");
  optimizer.beta1 = betas[0];
  optimizer.beta2 = betas[1];
}

void read_adam_family(Section& params, OptimizerConfig& optimizer) {
  read_betas(params, 0.999, optimizer);
  optimizer.epsilon = params.number("eps", 1e-8, not_negative);
  optimizer.bias_correction = params.boolean("bias_correction", true);
  params.refuse_if_on({"amsgrad"});
  if (optimizer.kind == Kind::lamb) {
    optimizer.max_ratio = params.number("max_coeff", 10, positive);
    optimizer.min_ratio = params.number("min_coeff", 0.01, not_negative);
    optimizer.epsilon_inside_sqrt = params.boolean("eps_inside_sqrt", false);
  } else if (optimizer.kind == Kind::adam && params.boolean("adam_w_mode", true)) {
    optimizer.kind = Kind::adamw;
  }
}

void read_params(Section& params, bool has_section, const Arguments& arguments, OptimizerConfig& optimizer) {
  const Kind kind = optimizer.kind;
  const double usual_lr = kind == Kind::adagrad ? 1e-2 : kind == Kind::muon ? 0.02 : 1e-3;
  const bool gives_lr = params.has("lr") || params.is_auto("lr") || arguments.learning_rate;
  optimizer.lr = params.number("lr", !has_section || params.is_auto("lr") ? trainer_lr : usual_lr, not_negative,
                               {arguments.learning_rate, "--learning_rate"});
  if (kind == Kind::adam || kind == Kind::adamw || kind == Kind::lamb) read_adam_family(params, optimizer);
  if (kind == Kind::lion) read_betas(params, 0.999, optimizer);
  if (kind == Kind::adagrad) optimizer.epsilon = params.number("eps", 1e-10, not_negative);
  if (kind == Kind::sgd) {
    optimizer.momentum = params.number("momentum", 0, not_negative);
    optimizer.dampening = params.number("dampening", 0, not_negative);
    optimizer.nesterov = params.boolean("nesterov", false);
  }
  if (kind == Kind::muon) {
    const double adam_lr = params.number("adam_lr", gives_lr ? optimizer.lr : 3e-4, not_negative);
    if (!gives_lr || params.has("adam_lr") || params.has("muon_lr")) optimizer.vector_lr = adam_lr;
    optimizer.lr = params.number("muon_lr", optimizer.lr, positive);
    if (arguments.learning_rate && params.has("muon_lr") && params.has("adam_lr"))
      params.error("muon_lr", "and adam_lr leave nothing for --learning_rate to set; leave it out");
    optimizer.momentum = params.number("momentum", 0.95, below_one);
    optimizer.epsilon = params.number("eps", 1e-10, not_negative);
    read_betas(params, 0.95, optimizer);
  }
  const bool torch_adamw =
      optimizer.kind == Kind::adamw && params.is_on("torch_adam") && !params.is_auto("weight_decay");
  optimizer.weight_decay =
      params.number("weight_decay", torch_adamw ? 0.01 : 0, not_negative, {arguments.weight_decay, "--weight_decay"});
  params.accept(
      {"adam_w_mode", "torch_adam", "fused", "foreach", "set_grad_none", "fp32_optimizer_states", "ns_method"});
  params.refuse_if_on({"maximize", "lr_decay", "initial_accumulator_value"});
}

void read_groups(Section& top, Config& config) {
  for (Section& section : top.sections("parameter_groups")) {
    section.require("match");
    ParameterGroup group{.patterns = section.texts("match"), .frozen = section.boolean("frozen", false)};
    if (section.has("weight_decay")) group.weight_decay = section.number("weight_decay", 0, not_negative);
    if (section.has("lr")) group.lr = section.number("lr", 0, not_negative);
    config.groups.push_back(std::move(group));
  }
}

}  // namespace

void read_optimizer(Section& top, const Arguments& arguments, Config& config) {
  Section optimizer = top.section("optimizer");
  optimizer.accept({"legacy_fusion"});
  const bool has_section = !optimizer.is_empty();
  if (has_section) optimizer.require("type");
  const int kind = optimizer.choice("type", {"Adam", "AdamW", "Lamb", "Lion", "Adagrad", "SGD", "Muon"}, 1);
  Section params = optimizer.section("params");
  config.optimizer.kind = static_cast<Kind>(std::max(kind, 0));
  read_params(params, has_section, arguments, config.optimizer);

  Flag<double> other_clip{arguments.max_grad_norm, "--max_grad_norm"};
  if (params.has("max_grad_norm")) {
    other_clip = {params.number("max_grad_norm", 0, not_negative, other_clip), "optimizer.params.max_grad_norm"};
  }
  config.clip = top.number("gradient_clipping", 1, not_negative, other_clip);
  if (kind < 0) params.ignore_the_rest();
  read_groups(top, config);
}

}  // namespace ds
