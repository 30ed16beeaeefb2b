#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "graph/ops.hpp"
#include "graph/passes.hpp"

namespace ds {
namespace {

// Fused kernels sum the queries' gradient in fp32, and spread shared keys and values over the query heads.
std::int64_t floats_for_fused(const Shape& y, std::int64_t heads, std::int64_t kv_heads) {
  return y[0] * heads * round_up(y[1], 128) * (round_up(y[2] / heads, 64) * (kv_heads == heads ? 1 : 2) + 4);
}

}  // namespace

Value attention(const Value& qkv, const AttentionOptions& options) {
  Graph& g = *qkv.graph;
  const std::int64_t heads = options.heads;
  const std::int64_t all_heads = heads + 2 * options.kv_heads;
  if (qkv.shape.size() != 3 || options.kv_heads < 1 || heads % options.kv_heads != 0 ||
      qkv.columns() % all_heads != 0) {
    fail("attention: an input of {} does not hold {} query heads and {} key and value heads", to_string(qkv.shape),
         heads, options.kv_heads);
  }
  const std::int64_t batch = qkv.shape[0];
  const std::int64_t length = qkv.shape[1];
  const std::int64_t head_size = qkv.columns() / all_heads;
  if (options.lengths && options.lengths.count() != batch)
    fail("attention: lengths of {} do not fit an input of {}", to_string(options.lengths.shape), to_string(qkv.shape));
  if (options.lengths) g.require_range(options.lengths, {1, length + 1});

  const double dropout = g.training() ? options.dropout : 0;
  const Attributes attributes = {
      {"heads", heads},           {"kv_heads", options.kv_heads},
      {"causal", options.causal}, {"scale", options.scale != 0 ? options.scale : 1 / std::sqrt(head_size)},
      {"dropout", dropout},       {"site", g.next_site()}};
  Value y = g.tensor({batch, length, heads * head_size});
  const Value stats = g.tensor({batch, heads, length}, DType::f32);  // the log of each softmax's denominator
  const Operand lengths = in("lengths", options.lengths);
  const Operand random = in("random", dropout > 0 ? g.random() : Tensor{});
  g.emit("attention", {in("qkv", require_numbers(qkv)), lengths, random, out("y", y), out("stats", stats)}, attributes);

  g.derivative(y, {qkv}, [=, &g](const Value& dy) {
    // The unfused kernel sums one sample's gradients of the keys and values.
    const std::int64_t floats =
        std::max(floats_for_fused(y.shape, heads, options.kv_heads), 2 * options.kv_heads * head_size * length);
    const Value scratch = g.tensor({floats + attention_spare_floats}, DType::f32);
    const Value dqkv = g.tensor(qkv.shape);  // the GPU's kernels cannot add to a weight's gradient
    g.emit("attention_backward",
           {in("dy", dy), in("qkv", qkv), in("y", y), in("stats", stats), lengths, random, out("dqkv", dqkv),
            out("scratch", scratch)},
           attributes);
    g.add_gradient(qkv, dqkv);
  });
  return y;
}

void reserve_for_ordered_attention(Program& program) {
  for (Instruction& instruction : program.instructions) {
    if (instruction.kernel != "attention_backward") continue;
    const Tensor y = instruction.tensor("y");
    const auto heads = static_cast<std::int64_t>(instruction.attribute("heads"));
    const auto kv_heads = static_cast<std::int64_t>(instruction.attribute("kv_heads"));
    const std::int64_t copies = ceil_div(y.shape[1], y.columns() / heads <= 64 ? 128 : 64);
    const std::int64_t floats = (floats_for_fused(y.shape, heads, kv_heads) + attention_spare_floats) * copies;
    Tensor& scratch = instruction.find("scratch")->tensor;
    scratch = program.tensor(scratch.dtype, {std::max(scratch.count(), floats)});
  }
}

}  // namespace ds
