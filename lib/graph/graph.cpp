#include "graph/graph.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "graph/passes.hpp"

namespace ds {

Loss operator+(Loss a, const Loss& b) {
  a.terms.insert(a.terms.end(), b.terms.begin(), b.terms.end());
  return a;
}

Loss operator*(double weight, Loss loss) {
  for (LossTerm& term : loss.terms) term.weight *= weight;
  return loss;
}

Value Graph::tensor(Shape shape, DType dtype) { return {trace_.program.tensor(dtype, std::move(shape)), this}; }

void Graph::emit(std::string kernel, std::vector<Operand> operands, Attributes attributes) {
  trace_.program.add({.kernel = std::move(kernel),
                      .operands = std::move(operands),
                      .attributes = std::move(attributes),
                      .phase = phase_,
                      .section = section_});
}

Value Graph::declare_input(const std::string& name, const Shape& sample, DType dtype) {
  if (std::ranges::count(trace_.inputs, name, &Input::name) != 0) fail("the model declares input '{}' twice", name);
  Shape shape = sample;
  shape.insert(shape.begin(), batch());
  trace_.inputs.push_back({name, trace_.program.tensor(dtype, shape, Role::input)});
  return {trace_.inputs.back().tensor, this};
}

Value Graph::indices(const std::string& name, const Shape& sample) { return declare_input(name, sample, DType::i32); }

Value Graph::input(const std::string& name, const Shape& sample) { return declare_input(name, sample, dtype()); }

void Graph::output(const std::string& name, const Value& value) {
  if (training()) return;
  trace_.outputs[name] = trace_.program.tensor(DType::f32, value.shape, Role::output);
  emit("add", {in("x", value), out("y", trace_.outputs[name])});
}

const Tensor& require_numbers(const Tensor& value) {
  if (value && value.dtype == DType::i32)
    fail("expected numbers, but got indices of {}; declare such an input with `input`", to_string(value.shape));
  return value;
}

std::string Graph::require_range(const Value& indices, Range allowed) {
  if (indices.dtype != DType::i32) fail("expected indices, but got a {} tensor", name_of(indices.dtype));
  if (const auto known = index_ends_.find(indices.buffer); known != index_ends_.end() && known->second > allowed.end)
    fail("the indices go up to {}, but there are only {} rows", known->second - 1, allowed.end);
  for (Input& input : trace_.inputs) {
    if (input.tensor.buffer != indices.buffer) continue;
    input.allowed = input.allowed.clipped_to(allowed);
    return input.name;
  }
  return {};
}

Value Graph::parameter(std::string name, Shape shape, Init init, Split split) {
  return stacked({{std::move(name), std::move(shape), init, split}});
}

Value Graph::stacked(std::vector<Parameter> parts) {
  Shape shape = parts.at(0).shape;
  if (shape.empty() || count_of(shape) == 0) fail("parameter {} has the shape {}", parts[0].name, to_string(shape));
  for (std::size_t i = 1; i < parts.size(); ++i) shape[0] += parts[i].shape.at(0);

  const auto [entry, is_new] = weight_by_name_.emplace(parts[0].name, trace_.weights.size());
  if (!is_new) {
    const Tensor& known = trace_.weights[entry->second].tensor;
    if (known.shape != shape) {
      fail("parameter {} is declared as {} and as {}", parts[0].name, to_string(known.shape), to_string(shape));
    }
    return {known, this};
  }
  const Tensor tensor = trace_.program.tensor(dtype(), shape, Role::weight);
  for (Parameter& part : parts) {
    part.trainable = !(options_.frozen && options_.frozen(part.name));
    if (part.trainable && training()) differentiable_.insert(tensor.buffer);
  }
  weight_by_buffer_[tensor.buffer] = trace_.weights.size();
  trace_.weights.push_back({.parts = std::move(parts), .tensor = tensor, .section = section_});
  return {tensor, this};
}

Weight* Graph::weight_of(const Tensor& value) {
  const auto found = weight_by_buffer_.find(value.buffer);
  return found == weight_by_buffer_.end() ? nullptr : &trace_.weights[found->second];
}

Tensor Graph::padded(const Value& weight, std::int64_t size) {
  if (weight_of(weight) == nullptr) fail("a head's weight and bias must be parameters");
  Tensor result = weight;
  result.shape[0] = size;
  std::int64_t& bytes = trace_.program.buffers[weight.buffer].bytes;
  bytes = std::max(bytes, result.bytes());
  return result;
}

Value Graph::block(const std::function<Value()>& body) {
  if (section_ % 2 == 1) fail("the model's blocks cannot be nested");
  ++section_;
  Value result = body();
  ++section_;
  return result;
}

void Graph::derivative(const Value& result, const std::vector<Value>& sources, std::function<void(const Value&)> rule) {
  if (std::ranges::none_of(sources, [&](const Value& source) { return needs_gradient(source); })) return;
  differentiable_.insert(result.buffer);
  rules_.push_back({result, section_, std::move(rule)});
}

Operand Graph::gradient_into(std::string name, const Tensor& value) {
  if (!needs_gradient(value)) return {};
  Weight* weight = weight_of(value);
  if (weight == nullptr) return out(std::move(name), contributions_[value.buffer].emplace_back(tensor(value.shape)));

  const bool first = weight->gradient < 0;
  if (first) weight->gradient = trace_.program.tensor(options_.gradient_dtype, value.shape, Role::gradient).buffer;
  const Tensor gradient{weight->gradient, 0, options_.gradient_dtype, value.shape};
  return {std::move(name), gradient, first ? Access::write : Access::update};
}

void Graph::add_gradient(const Tensor& value, const Tensor& contribution) {
  if (!needs_gradient(value)) return;
  if (weight_of(value) != nullptr) return emit("add", {in("x", contribution), gradient_into("y", value)});
  contributions_[value.buffer].push_back(contribution);
}

void Graph::emit_loss() {
  const Controls& controls = options_.controls;
  if (std::ssize(trace_.terms) > controls.counts.count()) {
    fail("the loss has {} terms, and the limit is {}", trace_.terms.size(), controls.counts.count());
  }
  if (training()) phase_ = Phase::backward;
  for (std::int64_t index = 0; index < std::ssize(trace_.terms); ++index) {
    LossTerm& term = trace_.terms[index];
    const Operand count = in("count", controls.counts.elements({index, index + 1}));
    const Tensor seed = training() ? tensor({1}, DType::f32) : Value{};
    if (seed) {
      emit("loss_seed", {count, in("loss_scale", controls.loss_scale), out("seed", seed)}, {{"weight", term.weight}});
    }
    const auto [losses, hits] = std::exchange(term.emit, {})(seed);
    emit("mean", {in("x", losses), count, inout("total", controls.loss)}, {{"weight", term.weight}});
    if (hits && index == 0) emit("mean", {in("x", hits), count, inout("total", controls.accuracy)}, {{"weight", 1}});
  }
}

void Graph::differentiate() {
  for (auto rule = rules_.rbegin(); rule != rules_.rend(); ++rule) {
    const std::vector<Tensor> parts = contributions_[rule->result.buffer];
    if (parts.empty()) continue;
    section_ = rule->section;
    Value total{parts[0].reshaped(rule->result.shape), this};
    for (std::size_t i = 1; i < parts.size(); ++i) {
      const Value sum = tensor(total.shape);
      emit("add", {in("addend", total), in("x", parts[i].reshaped(total.shape)), out("y", sum)});
      total = sum;
    }
    rule->emit(total);
  }
}

Trace trace(const Model& model, TraceOptions options) {
  Graph graph(std::move(options));
  graph.trace_.terms = model(graph).terms;
  graph.emit_loss();
  graph.differentiate();

  Program& program = graph.trace_.program;
  const TraceOptions& chosen = graph.options_;
  prune(program);
  if (chosen.grid.pipeline.size() > 1) {
    graph.trace_.stage_of_section = chosen.stage_of_section.empty()
                                        ? balance_stages(graph.trace_, chosen.grid.pipeline.size())
                                        : chosen.stage_of_section;
  }
  if (chosen.grid.tensor.size() > 1) split_tensors(graph.trace_, chosen.grid.tensor);
  if (chosen.grid.pipeline.size() > 1) keep_stage(graph.trace_, chosen.grid.pipeline.index);
  if (chosen.recompute) recompute_blocks(program);
  prune(program);
  if (!chosen.fp8) remake_activations(program);
  prune(program);
  fuse(program);
  if (chosen.fp8) use_fp8(program);
  if (chosen.offloads_activations) offload_activations(program);
  return std::move(graph.trace_);
}

}  // namespace ds
