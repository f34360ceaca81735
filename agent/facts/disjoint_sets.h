// Numbers from 0 that are joined into sets, such as processes into jobs, or ports into rails.
#pragma once

#include <vector>

namespace cmwatch {

class DisjointSets {
 public:
  void join(std::size_t a, std::size_t b) {
    const std::size_t from = set_of(a);
    const std::size_t to = set_of(b);
    parents_[from] = to;
  }
  // One of its members. A number that was never joined is alone.
  std::size_t set_of(std::size_t member) {
    while (parents_.size() <= member) parents_.push_back(parents_.size());
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

 private:
  std::vector<std::size_t> parents_;
};

}  // namespace cmwatch
