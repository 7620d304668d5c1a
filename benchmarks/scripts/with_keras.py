"""Keras's fit, bound by its step: 16 samples / 32 ms = 500 samples/s."""

import argparse

import keras
import numpy as np
import tensorflow as tf
import truth
from pace import Pace

pace = Pace(0.002)

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=22)
parser.add_argument("--arrays", action="store_true", help="fit NumPy arrays, without tf.data")
args = parser.parse_args()
tf.config.threading.set_intra_op_parallelism_threads(1)


def wait(images):
    pace.wait(len(images))
    truth.step(len(images))
    return images


class Slow(keras.layers.Layer):
    def call(self, images, training=False):
        if not training:
            return images
        return tf.ensure_shape(tf.numpy_function(wait, [images], images.dtype), images.shape)


def end_epoch(epoch, logs):
    truth.pause()
    pace.restart()


def flip(image, label):
    return tf.image.random_flip_left_right(image), label


rng = np.random.default_rng(0)
x = rng.random((887, 8, 8, 1), dtype=np.float32)
y = rng.integers(10, size=887)
x_train, y_train, x_val, y_val = x[:695], y[:695], x[695:], y[695:]

model = keras.Sequential(
    [keras.Input((8, 8, 1)), Slow(), keras.layers.Flatten(), keras.layers.Dense(10, "softmax")]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=False)
callbacks = [
    keras.callbacks.ModelCheckpoint("model.keras"),
    keras.callbacks.LambdaCallback(on_epoch_end=end_epoch),
]

if args.arrays:
    model.fit(
        x_train,
        y_train,
        batch_size=16,
        epochs=args.epochs,
        validation_data=(x_val, y_val),
        callbacks=callbacks,
    )
else:
    train = tf.data.Dataset.from_tensor_slices((x_train, y_train))
    train = train.shuffle(1000).map(flip).batch(16).prefetch(tf.data.AUTOTUNE)
    val = tf.data.Dataset.from_tensor_slices((x_val, y_val)).batch(32)
    model.fit(train, epochs=args.epochs, validation_data=val, callbacks=callbacks)
