#include "base/error.hpp"
#include "graph/ops.hpp"

namespace ds {

Value rope(const Value& qkv, const RopeOptions& options) {
  Graph& g = *qkv.graph;
  const std::int64_t all_heads = options.heads + 2 * options.kv_heads;
  if (qkv.shape.size() != 3 || qkv.columns() % (2 * all_heads) != 0) {
    fail("rope: an input of {} does not hold {} heads of an even size", to_string(qkv.shape), all_heads);
  }
  // For each position, the cosines and then the sines.
  const Value table = g.tensor({qkv.shape[1], qkv.columns() / all_heads}, DType::f32);
  g.emit("rotations", {out("y", table)},
         {{"theta", options.theta},
          {"factor", options.factor},
          {"original_length", options.original_length},
          {"low_frequency_factor", options.low_frequency_factor},
          {"high_frequency_factor", options.high_frequency_factor}});
  const auto rotate = [=, &g](const Tensor& x, int direction) {
    Value y = g.tensor(x.shape);
    g.emit("rope", {in("x", require_numbers(x)), in("table", table), out("y", y)},
           {{"rotated_heads", options.heads + options.kv_heads}, {"direction", direction}});
    return y;
  };
  Value y = rotate(qkv, 1);
  g.derivative(y, {qkv}, [=, &g](const Value& dy) { g.add_gradient(qkv, rotate(dy, -1)); });
  return y;
}

}  // namespace ds
