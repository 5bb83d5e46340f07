cmake_minimum_required(VERSION 3.25)
project(tilewright_example LANGUAGES CXX)

find_package(tilewright REQUIRED)

add_executable(softmax softmax.cpp)
target_link_libraries(softmax PRIVATE tilewright::tilewright)
