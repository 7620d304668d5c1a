"""The export of journals to MLflow. No other package imports it."""
