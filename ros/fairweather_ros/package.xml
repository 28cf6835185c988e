<?xml version="1.0"?>
<package format="3">
  <name>fairweather_ros</name>
  <version>0.8.0</version>
  <description>
    Removes rain, snow and haze from cameras' images. The node itself is runtime.ros2 of the Python
    distribution fairweather, which pip installs.
  </description>
  <!-- The format requires both. The project gives no address and states no licence; .invalid is reserved for no host. -->
  <maintainer email="none@fairweather.invalid">The fairweather project</maintainer>
  <license>NOASSERTION</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
