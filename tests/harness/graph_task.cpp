// Stands for PyTorch's libtorch_cpu.so, as far as it tells which backward pass a thread works on.

namespace {

int graph_task = -1;

}  // namespace

namespace torch::autograd {

int get_current_graph_task_id() {
  return graph_task;
}

}  // namespace torch::autograd

extern "C" void set_graph_task(int id) {
  graph_task = id;
}
