// Tracing: a model's forward mathematics runs once on symbolic values, and leaves a program behind.
#pragma once

#include <functional>
#include <set>

#include "graph/grid.hpp"

namespace ds {

class Graph;

struct Value : Tensor {
  Graph* graph = nullptr;
};

struct Init {
  enum class Kind : std::uint8_t { constant, normal, uniform };
  Kind kind = Kind::constant;
  double value = 0;

  static Init constant(double value) { return {Kind::constant, value}; }
  static Init normal(double deviation) { return {Kind::normal, deviation}; }
  static Init uniform(double bound) { return {Kind::uniform, bound}; }
};

// How tensor parallelism divides a parameter. By default each rank holds all of it.
struct Split {
  int axis = -1;
  std::int64_t sections = 1;  // equal parts of the axis, such as queries, keys and values, that are each divided
  bool uneven = false;

  static Split along(int axis, std::int64_t sections = 1) { return {axis, sections}; }
  // For an embedding's table, or a head's weight or bias. The ranks need not divide it evenly.
  static Split vocabulary() { return {0, 1, true}; }
  explicit operator bool() const { return axis >= 0; }
};

struct Parameter {
  std::string name;
  Shape shape;  // of the whole
  Init init;
  Split split;
  bool trainable = true;
  Slice slice;  // what this rank holds, once `split` is applied

  std::int64_t held_count() const { return slice.held_before(count_of(shape)); }
};

// What ops see as one tensor: a parameter, or several that are stacked along their first axis.
struct Weight {
  std::vector<Parameter> parts;
  Tensor tensor;
  BufferId gradient = -1;  // none if frozen or unused
  int section = 0;
  std::vector<int> stages = {0};  // the pipeline stages that use it
};

// What the host supplies for each sample.
struct Input {
  std::string name;
  Tensor tensor;
  // For indices: the ops that use them need values from `allowed.begin` up to, not including, `allowed.end`.
  Range allowed = {INT32_MIN, INT32_MAX};
};

// One mean among those that make up a loss. It is emitted only once it is known whether its gradient is wanted, which
// lets a head and its loss run chunk by chunk in both directions.
struct LossTerm {
  struct Items {
    Tensor losses;
    Tensor hits;  // optional: 1 where the prediction was right
  };
  // `seed` is a device scalar, the derivative of the objective by each item's loss. It is absent in evaluation.
  std::function<Items(const Tensor& seed)> emit;
  double weight = 1;
  std::int64_t items = 0;  // in one micro-batch
  std::string labels;      // if set, the items whose entry in this input is negative do not count
};

struct Loss {
  std::vector<LossTerm> terms;
};

Loss operator+(Loss a, const Loss& b);
Loss operator*(double weight, Loss loss);

using Model = std::function<Loss(Graph&)>;

// The part of the engine's state that a traced program uses.
struct Controls {
  Tensor random;      // the keys of dropout
  Tensor loss_scale;  // fp32
  Tensor counts;      // fp64 for each loss term: the items that count in the whole batch
  Tensor loss;        // fp64, added to
  Tensor accuracy;    // fp64, added to
};

struct TraceOptions {
  DType dtype = DType::f32;
  DType gradient_dtype = DType::f32;
  std::int64_t batch = 1;
  bool training = true;
  bool recompute = false;
  bool offloads_activations = false;
  bool fp8 = false;
  Grid grid;
  std::vector<int> stage_of_section;  // balanced by cost if it is empty
  std::function<bool(const std::string&)> frozen;
  Controls controls;
};

// The bytes that a pipeline stage takes from one neighbour and leaves for the other, for one micro-batch in one
// direction. Either may be absent.
struct Mail {
  Tensor incoming, outgoing;
};

struct Trace {
  Program program;
  std::vector<Weight> weights;
  std::vector<Input> inputs;
  std::map<std::string, Tensor> outputs;
  std::vector<LossTerm> terms;
  std::vector<int> stage_of_section;
  Mail forward, backward;
};

// Runs the model, appends its derivative when training, keeps this rank's part of both, and applies the passes that
// do not depend on ZeRO.
Trace trace(const Model& model, TraceOptions options);

// For ops: `value`, unless it holds indices.
const Tensor& require_numbers(const Tensor& value);

class Graph {
 public:
  // For models. Inputs take the shape of one sample and gain the batch as their first axis.
  Value input(const std::string& name, const Shape& sample);
  Value indices(const std::string& name, const Shape& sample);
  // Asking for a name again gives the same weight, which is how weights are tied.
  Value parameter(std::string name, Shape shape, Init init, Split split = {});
  Value stacked(std::vector<Parameter> parts);
  // Offers a value to forward-only runs. It costs nothing in training.
  void output(const std::string& name, const Value& value);
  // Marks one of the model's repeated blocks, the unit of recompute, of ZeRO's gathering and of pipeline stages.
  Value block(const std::function<Value()>& body);

  std::int64_t batch() const { return options_.batch; }
  bool training() const { return options_.training; }
  DType dtype() const { return options_.dtype; }

  // For ops.
  Value tensor(Shape shape) { return tensor(std::move(shape), dtype()); }
  Value tensor(Shape shape, DType dtype);
  void emit(std::string kernel, std::vector<Operand> operands, Attributes attributes = {});
  // `rule` emits the gradients of `sources` from that of `result`. It runs only if one of them needs a gradient.
  void derivative(const Value& result, const std::vector<Value>& sources, std::function<void(const Value& dy)> rule);
  bool needs_gradient(const Tensor& value) const { return differentiable_.contains(value.buffer); }
  // Where a kernel is to put a contribution to the gradient of `value`. Absent if none is needed.
  Operand gradient_into(std::string name, const Tensor& value);
  // Contributes a tensor that exists already.
  void add_gradient(const Tensor& value, const Tensor& contribution);
  // The weight with zeros after it, up to `size` along its first axis.
  Tensor padded(const Value& weight, std::int64_t size);
  // Has the host check an input's values. Returns the input's name, or nothing if `indices` was computed.
  std::string require_range(const Value& indices, Range allowed);
  // Says that an op's indices are all below `end`, for require_range to check.
  void promise_below(const Value& indices, std::int64_t end) { index_ends_[indices.buffer] = end; }
  // The keys of dropout, and a number that no other random op of the model has.
  const Tensor& random() const { return options_.controls.random; }
  double next_site() { return ++sites_; }

 private:
  friend Trace trace(const Model& model, TraceOptions options);
  struct Rule {
    Value result;
    int section;
    std::function<void(const Value&)> emit;
  };

  explicit Graph(TraceOptions options) : options_(std::move(options)) {}
  Value declare_input(const std::string& name, const Shape& sample, DType dtype);
  Weight* weight_of(const Tensor& value);
  void emit_loss();
  void differentiate();

  TraceOptions options_;
  Trace trace_;
  std::map<std::string, std::size_t> weight_by_name_;
  std::map<BufferId, std::size_t> weight_by_buffer_;
  std::map<BufferId, std::int64_t> index_ends_;
  std::set<BufferId> differentiable_;
  std::map<BufferId, std::vector<Tensor>> contributions_;
  std::vector<Rule> rules_;
  Phase phase_ = Phase::forward;
  int section_ = 0;
  int sites_ = 0;
};

}  // namespace ds
