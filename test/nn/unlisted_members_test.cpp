// Members that list_parts leaves out are refused, and borrowed modules are not. This needs debug information.
#include <array>
#include <map>
#include <memory>
#include <optional>

#include "tapeflow/tapeflow.hpp"
#include "test/support/expect.hpp"

namespace {

namespace nn = tf::nn;
using tf::Tensor;

Tensor input() { return tf::ones({1, 2}); }
nn::Dense dense() { return {2, 2}; }
tf::Variable weight() { return tf::Variable(1.0F, {.name = "gain"}); }

/// A module that lists one layer, and leaves out a second member, which `make` gives.
template <auto make>
struct Holder : nn::Module {
  nn::Dense listed{2, 2};
  decltype(make()) member = make();

  void list_parts(nn::Parts& parts) const override { parts.add("listed", listed); }
  Tensor forward(const Tensor& x) const override { return listed(x); }
};

template <auto make>
void expect_refused(const char* member) {
  expect_error([] { Holder<make>()(input()); }, {"Holder", "list_parts", member});
  expect_error([] { Holder<make>().trainable_variables(); }, {"list_parts", member});
  expect_error([] { nn::Sequential{nn::ReLU(), Holder<make>()}(input()); }, {"Holder", "list_parts", member});
}

std::vector<nn::Dense> layers_in_vector() {
  std::vector<nn::Dense> layers;
  layers.push_back(dense());
  return layers;
}
std::unique_ptr<nn::Module> layer_behind_pointer() { return std::make_unique<nn::Dense>(2, 2); }
std::shared_ptr<nn::LSTM> shared_layer() { return std::make_shared<nn::LSTM>(2, 2); }
std::optional<nn::Dense> optional_layer() { return dense(); }
nn::Sequential nested_layers() { return {nn::ReLU(), dense()}; }
std::map<int, tf::Variable> weights_in_map() { return {{0, weight()}}; }
nn::ReLU activation() { return {}; }
tf::train::Mean metric() { return {}; }
tf::train::Adam optimizer() { return tf::train::Adam(); }

struct Student : nn::Module {
  explicit Student(const nn::Module* teacher = nullptr) : teacher(teacher) {}

  nn::Dense own{2, 2};
  const nn::Module* teacher;

  void list_parts(nn::Parts& parts) const override { parts.add("own", own); }
  Tensor forward(const Tensor& x) const override { return teacher == nullptr ? own(x) : (*teacher)(x); }
};

}  // namespace

TEST_CASE("a member that list_parts leaves out is refused, however it is held") {
  expect_refused<dense>("a Dense");
  expect_refused<weight>("\"gain\"");
  expect_refused<layers_in_vector>("a Dense");
  expect_refused<layer_behind_pointer>("a Dense");
  expect_refused<shared_layer>("a LSTM");
  expect_refused<optional_layer>("a Dense");
  expect_refused<nested_layers>("a Dense");
  expect_refused<weights_in_map>("\"gain\"");
}

TEST_CASE("the refusal is repeated, also while tracing and saving") {
  const Holder<dense> model;
  expect_error([&] { model(input()); }, {"list_parts", "made at", "unlisted_members_test.cpp"});
  expect_error([&] { tf::function([&] { return model(input()); })(); }, {"list_parts"});
  expect_error([&] { tf::Checkpoint().add("model", model); }, {"list_parts"});
}

TEST_CASE("a layer that is moved in, or made late, is a member too") {
  struct Tuned : nn::Module {
    explicit Tuned(nn::Dense given) : backbone(std::move(given)) {}
    nn::Dense backbone;
  };
  nn::Dense trained(2, 2);
  trained(input());
  expect_error([&] { Tuned(std::move(trained)).variables(); }, {"Tuned", "list_parts"});

  struct Lazy : nn::Cloneable<Lazy> {
    mutable std::optional<nn::Dense> head;
    Tensor forward(const Tensor& x) const override { return head.emplace(x.shape()[1], 1)(x); }
    Lazy rebuild() const override { return {}; }
  };
  expect_error([] { Lazy()(input()); }, {"Lazy", "list_parts"});
}

TEST_CASE("a member without variables is refused only if it reads its mode") {
  CHECK(Holder<activation>().member(input()).size() == 2);
  CHECK(Holder<activation>().variables().size() == 2);
  CHECK(Holder<metric>().variables().size() == 2);
  CHECK(Holder<optimizer>().variables().size() == 2);
  struct Noisy : nn::Module {
    nn::Dropout dropout{0.5};
    Tensor forward(const Tensor& x) const override { return dropout(x); }
  };
  expect_error([] { Noisy()(input()); }, {"Noisy", "list_parts", "Dropout", "set_training"});
}

TEST_CASE("a member may be omitted on purpose, or listed by an enclosing module") {
  struct Agent : nn::Module {
    nn::Sequential online{dense()};
    nn::Sequential target{dense(), nn::Dropout(0.5)};
    tf::Variable cache = weight();
    void list_parts(nn::Parts& parts) const override {
      parts.add("online", online);
      parts.omit(target);
      parts.omit(cache);
    }
    Tensor forward(const Tensor& x) const override { return online(x) + target(x) * cache; }
  };
  const Agent agent;
  CHECK(agent(input()).size() == 2);
  CHECK(agent.variables().size() == 2);

  struct Outer : nn::Module {
    Holder<dense> inner;
    void list_parts(nn::Parts& parts) const override {
      parts.add("inner", inner);
      parts.add("weights", inner.member.variables());
    }
  };
  CHECK(Outer().variables().size() == 4);
}

TEST_CASE("a borrowed module works, whenever and wherever it was made") {
  const nn::Dense earlier(2, 2);
  expect_close(Student(&earlier)(input()), earlier(input()));

  struct Neighbours {
    Student student{&later};
    nn::Dense later{2, 2};
  };
  const Neighbours neighbours;
  CHECK(neighbours.student.variables().size() == 2);

  Student student;
  const auto on_heap = std::make_shared<nn::Dense>(2, 2);
  student.teacher = on_heap.get();
  CHECK(student(input()).size() == 2);

  std::array<Student, 3> chain;
  chain[0].teacher = &chain[1];
  chain[1].teacher = &chain[2].own;
  CHECK(chain[0](input()).size() == 2);
}

TEST_CASE("a constructor may use its module while its own locals are alive") {
  struct Copied : nn::Module {
    Copied() {
      const nn::Dense source(2, 2);
      set_weights(source.get_weights());
    }
    nn::Dense layer{2, 2};
    void list_parts(nn::Parts& parts) const override { parts.add("layer", layer); }
  };
  CHECK(Copied().variables().size() == 2);
}

TEST_CASE("a branch of a tree does not own its siblings") {
  struct Tree : nn::Module {
    explicit Tree(int depth) {
      if (depth == 0) return;
      for (int i = 0; i < 2; ++i) branches.push_back(std::make_unique<Tree>(depth - 1));
    }
    tf::Variable gain = weight();
    std::vector<std::unique_ptr<Tree>> branches;
    void list_parts(nn::Parts& parts) const override {
      parts.add("gain", gain);
      for (size_t i = 0; i < branches.size(); ++i) parts.add(std::to_string(i), *branches[i]);
    }
  };
  const Tree tree(2);
  CHECK(tree.branches[0]->variables().size() == 3);
  CHECK(tree.variables().size() == 7);
}
