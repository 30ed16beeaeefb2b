#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "graph/ops.hpp"
#include "graph/passes.hpp"

namespace ds {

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
  g.emit("attention", {in("qkv", qkv), lengths, random, out("y", y), out("stats", stats)}, attributes);

  g.derivative(y, {qkv}, [=, &g](const Value& dy) {
    // Fused kernels sum the queries' gradient in fp32, and spread shared keys and values over the query heads.
    const std::int64_t floats_per_row = round_up(head_size, 64) * (options.kv_heads == heads ? 1 : 2) + 4;
    const Value scratch =
        g.tensor({batch * heads * round_up(length, 128) * floats_per_row + attention_spare_floats}, DType::f32);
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
    const std::int64_t head_size = y.columns() / static_cast<std::int64_t>(instruction.attribute("heads"));
    Tensor& scratch = instruction.find("scratch")->tensor;
    scratch = program.tensor(scratch.dtype, {scratch.count() * ceil_div(y.shape[1], head_size <= 64 ? 128 : 64)});
  }
}

}  // namespace ds
