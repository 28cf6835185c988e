"""A ROS 2 node around the live pipeline. It uses the system's rclpy."""
