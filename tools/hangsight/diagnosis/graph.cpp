#include "diagnosis/graph.h"

#include <algorithm>
#include <cstdint>

namespace hangsight {

Graph::Id Graph::Add(HeldBy held_by) {
  vertices_.push_back({held_by, {}});
  return vertices_.size() - 1;
}

std::vector<bool> Graph::Stuck() const {
  std::vector<bool> stuck(size(), true);
  // How many of its forced ties must come loose to free each vertex.
  std::vector<size_t> holds(size());
  std::vector<std::vector<Id>> holders_of(size());
  std::vector<Id> freed;
  for (Id id = 0; id < size(); ++id) {
    for (const Edge& edge : edges(id)) {
      if (edge.tie != Tie::kForced) continue;
      holders_of[edge.to].push_back(id);
      ++holds[id];
    }
    if (vertices_[id].held_by == HeldBy::kAll && holds[id] > 0) {
      holds[id] = holds[id] == edges(id).size() ? 1 : 0;
    }
    if (holds[id] == 0) freed.push_back(id);
  }
  while (!freed.empty()) {
    const Id id = freed.back();
    freed.pop_back();
    stuck[id] = false;
    for (const Id holder : holders_of[id]) {
      if (holds[holder] > 0 && --holds[holder] == 0) freed.push_back(holder);
    }
  }
  return stuck;
}

// Tarjan's algorithm, with a stack of its own since a chain can be as long as the job is large.
std::vector<Graph::Component> Graph::Components(const std::vector<bool>& among, Tie least) const {
  constexpr size_t kAssigned = SIZE_MAX;
  struct Visit {
    Id id;
    size_t depth;  // In `open`, from 1.
    size_t next_edge = 0;
  };
  std::vector<Component> components;
  std::vector<size_t> low(size());  // Zero until visited.
  std::vector<Id> open;
  std::vector<Visit> path;
  const auto enter = [&](Id id) {
    open.push_back(id);
    path.push_back({id, low[id] = open.size()});
  };
  for (Id start = 0; start < size(); ++start) {
    if (among[start] && low[start] == 0) enter(start);
    while (!path.empty()) {
      Visit& visit = path.back();
      if (visit.next_edge < edges(visit.id).size()) {
        const Edge& edge = edges(visit.id)[visit.next_edge];
        const bool counts = edge.tie >= least && among[edge.to];
        if (counts && low[edge.to] == 0) {
          enter(edge.to);
          continue;
        }
        if (counts) low[visit.id] = std::min(low[visit.id], low[edge.to]);
        ++visit.next_edge;
        continue;
      }
      if (low[visit.id] == visit.depth) {
        const auto first = open.begin() + static_cast<std::ptrdiff_t>(visit.depth - 1);
        Component& component = components.emplace_back(first, open.end());
        open.erase(first, open.end());
        for (const Id id : component) low[id] = kAssigned;
        std::sort(component.begin(), component.end());
      }
      path.pop_back();
    }
  }
  return components;
}

std::vector<Graph::Component> Graph::Cycles(const std::vector<bool>& among, Tie least) const {
  std::vector<Component> components = Components(among, least);
  std::erase_if(components, [](const Component& component) { return component.size() < 2; });
  return components;
}

std::vector<Graph::Component> Graph::Roots() const {
  std::vector<Component> components = Components(std::vector<bool>(size(), true), Tie::kGuessed);
  std::erase_if(components, [this](const Component& component) {
    const auto leaves = [&](const Edge& edge) {
      return !std::binary_search(component.begin(), component.end(), edge.to);
    };
    return std::any_of(component.begin(), component.end(), [&](Id id) {
      return std::any_of(edges(id).begin(), edges(id).end(), leaves);
    });
  });
  return components;
}

}  // namespace hangsight
