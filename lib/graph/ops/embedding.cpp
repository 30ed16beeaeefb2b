#include "base/error.hpp"
#include "graph/ops.hpp"

namespace ds {
namespace {

// With `per_sample`, each sample has a table of its own.
Value look_up(const Value& table, const Value& indices, bool per_sample, std::int64_t frozen_row) {
  Graph& g = *table.graph;
  const std::int64_t rows = table.shape[per_sample ? 1 : 0];
  g.require_range(indices, {0, rows});
  Shape shape = indices.shape;
  shape.push_back(table.columns());
  Value y = g.tensor(shape);
  const Attributes attributes = {{"rows_per_sample", per_sample ? rows : 0}, {"frozen_row", frozen_row}};
  g.emit("embedding", {in("table", require_numbers(table)), in("indices", indices), out("y", y)}, attributes);

  g.derivative(y, {table}, [=, &g](const Value& dy) {
    const Operand dtable = g.gradient_into("y", table);
    if (dtable.access == Access::write) g.emit("fill", {dtable});
    // Room to sort the indices and to sum them 32 at a time, so that equal ones are added in a fixed order.
    const Value scratch = g.tensor({4 * indices.count() + ceil_div(indices.count(), 32) * dy.columns()}, DType::f32);
    g.emit("embedding_backward",
           {in("dy", dy), in("indices", indices), inout("dtable", dtable.tensor), out("scratch", scratch)}, attributes);
  });
  return y;
}

}  // namespace

Value embedding(const Value& table, const Value& indices, std::int64_t frozen_row) {
  if (table.shape.size() != 2) fail("embedding: a table of {} is not a matrix", to_string(table.shape));
  return look_up(table, indices, false, frozen_row);
}

Value select(const Value& x, const Value& indices) {
  if (x.shape.size() != 3 || indices.shape.size() != 2 || indices.shape[0] != x.shape[0]) {
    fail("select: indices of {} do not fit an input of {}", to_string(indices.shape), to_string(x.shape));
  }
  return look_up(x, indices, true, -1);
}

Value positions(const Value& like) {
  Value y = like.graph->tensor(like.shape, DType::i32);
  like.graph->emit("positions", {out("y", y)});
  like.graph->promise_below(y, y.columns());
  return y;
}

}  // namespace ds
