# Prepares a shared library for life inside somebody else's process.
#
# The C++ runtime is linked statically and hidden, because pulling in the system's libstdc++ first
# breaks programs that bring a newer one. libgcc stays shared: a private unwinder aborts when
# pthread_exit unwinds through the library.
function(make_guest_library target version_script)
  # A sanitizer sends exceptions through the system's runtime, so there must be no second one.
  if(NOT HANGSIGHT_SANITIZER)
    target_link_options(${target} PRIVATE -static-libstdc++)
  endif()
  target_link_options(${target} PRIVATE -shared-libgcc
    LINKER:--version-script=${version_script} LINKER:--exclude-libs,ALL LINKER:--gc-sections
    LINKER:--as-needed LINKER:-z,nodelete)
  target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${version_script})
endfunction()
