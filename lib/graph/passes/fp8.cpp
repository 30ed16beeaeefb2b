#include <algorithm>
#include <utility>

#include "graph/activation.hpp"
#include "graph/passes.hpp"

namespace ds {
namespace {

// The attribute with which a linear layer marks its products: which operand is a gradient, from 1, or 0 for neither.
constexpr const char* mark = "gradient_operand";

bool is_candidate(const Instruction& instruction) {
  const auto fits = [](const Tensor& matrix) { return matrix.rows() % 16 == 0 && matrix.columns() % 16 == 0; };
  return instruction.attributes.contains(mark) && instruction.section % 2 == 1 && fits(instruction.tensor("a")) &&
         fits(instruction.tensor("b"));
}

class Fp8Pass {
 public:
  explicit Fp8Pass(Program& program) : program_(program), all_(program.instructions) {}

  void run() {
    for (Instruction& instruction : std::exchange(all_, {})) {
      if (is_candidate(instruction)) {
        use_quantized(instruction, "a", instruction.attribute("transpose_a") != 0, instruction.attribute(mark) == 1);
        use_quantized(instruction, "b", instruction.attribute("transpose_b") == 0, instruction.attribute(mark) == 2);
        instruction.attributes["fast_sum"] = instruction.attribute("transpose_a") == 0;
        instruction.attributes["transpose_a"] = 0;
        instruction.attributes["transpose_b"] = 1;
      }
      all_.push_back(std::move(instruction));
    }
    users_.resize(program_.buffers.size());
    for (Instruction& instruction : all_) {
      for (const Operand& operand : instruction.operands) users_[operand.tensor.buffer].insert(&instruction);
    }
    for (const auto& entry : quantizers_) absorb_neighbours(entry.second);
    std::erase_if(all_, [](const Instruction& instruction) { return instruction.kernel.empty(); });
  }

 private:
  // The tensor cores want both operands with the summed axis last. An activation is read once for both of its layouts.
  // A weight is read at each use, since under ZeRO-3 it does not last from one pass to the other.
  void use_quantized(Instruction& matmul, const std::string& name, bool transposed, bool is_gradient) {
    const Tensor source = matmul.tensor(name);
    const bool is_weight = program_.buffers[source.buffer].role == Role::weight;
    const DType dtype = is_gradient ? DType::e5m2 : DType::e4m3;
    const std::size_t index =
        is_weight ? all_.size() : quantizers_.try_emplace({source.buffer, source.columns()}, all_.size()).first->second;
    if (index == all_.size()) {
      all_.push_back({.kernel = "quantize",
                      .operands = {in("x", source), out("scale", program_.tensor(DType::f32, {1}))},
                      .phase = matmul.phase,
                      .section = matmul.section});
    }
    Instruction& quantizer = all_[index];
    const char* layout = transposed ? "transposed" : "plain";
    if (quantizer.find(layout) == nullptr) {
      const Shape shape = transposed ? Shape{source.columns(), source.rows()} : Shape{source.rows(), source.columns()};
      quantizer.operands.push_back(out(layout, program_.tensor(dtype, shape)));
    }
    matmul.find(name)->tensor = quantizer.tensor(layout);
    matmul.operands.push_back(in(name + "_scale", quantizer.tensor("scale")));
  }

  // The quantizer takes over a column sum of its input and, if nothing else reads that input, the activation that made
  // it.
  void absorb_neighbours(std::size_t index) {
    Instruction& quantizer = all_[index];
    const Tensor x = quantizer.tensor("x");
    if (Instruction& before = all_[index > 0 ? index - 1 : index];
        before.kernel == "column_sum" && before.touches(x.buffer) && before.tensor("x").columns() == x.columns()) {
      quantizer.operands.push_back(*before.find("column_sum"));
      before = {};
    }
    std::set<Instruction*>& users = users_[x.buffer];
    std::erase_if(users, [](const Instruction* user) { return user->kernel.empty(); });
    Instruction& maker = **users.begin();
    const auto function = static_cast<Activation>(maker.attribute("function"));
    const bool is_usual =
        function == Activation::gelu_tanh || function == Activation::gelu_erf || function == Activation::silu;
    if (users.size() != 2 || !(maker.kernel.starts_with("activation") || maker.kernel.starts_with("gated")) ||
        !is_usual || quantizer.find("column_sum") != nullptr) {
      return;
    }
    // Nothing makes a model's input, so its first user only reads it.
    const Tensor made = maker.tensor(maker.kernel.ends_with("backward") ? "dx" : "y");
    if (made.buffer != x.buffer || made.columns() != x.columns()) return;
    maker.kernel = "quantize_" + maker.kernel;
    maker.operands.insert(maker.operands.end(), quantizer.operands.begin() + 1, quantizer.operands.end());
    quantizer = {};
  }

  Program& program_;
  std::vector<Instruction>& all_;
  std::vector<std::set<Instruction*>> users_;                            // by buffer
  std::map<std::pair<BufferId, std::int64_t>, std::size_t> quantizers_;  // of activations, by buffer and width
};

}  // namespace

void use_fp8(Program& program) { Fp8Pass(program).run(); }

}  // namespace ds
