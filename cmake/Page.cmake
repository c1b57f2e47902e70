# Writes `header`, in which kPage is the page in `directory` with its style and scripts inside.
function(embed_page directory header)
  file(GLOB scripts CONFIGURE_DEPENDS ${directory}/*.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    ${directory}/page.html ${directory}/page.css ${scripts})
  file(READ ${directory}/page.html page)
  file(READ ${directory}/page.css style)
  set(script "")
  foreach(file ${scripts})
    file(READ ${file} part)
    string(APPEND script "${part}")
  endforeach()
  string(REPLACE "/*STYLE*/" "${style}" page "${page}")
  string(REPLACE "/*SCRIPT*/" "${script}" page "${page}")
  file(CONFIGURE OUTPUT ${header} @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace hangsight {
inline constexpr std::string_view kPage = R"page(@page@)page";
}
]])
endfunction()
