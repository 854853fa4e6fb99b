"""The functions and constructors of libraries whose nature is known: for each module, its names.

A name that is missing here costs some speed. A wrong one costs a wrong batch, so list only what you have read.
"""

from dsexplore.loader.cheaper.known_identity import Table

LOOKUP: Table = {
    "builtins": """abs all any bin bool bytes chr complex dict divmod enumerate float format hex int isinstance len list
        hasattr type max min oct ord pow range reversed round slice sorted str sum tuple zip map filter""",
    "collections": "Counter OrderedDict",
    "math": """acos asin atan atan2 ceil comb copysign cos cosh degrees dist exp fabs factorial floor fmod fsum gcd
        hypot isclose isfinite isinf isnan isqrt lcm log log10 log1p log2 modf pow prod radians sin sinh sqrt tan tanh
        trunc""",
    "bisect": "bisect bisect_left bisect_right",
    "fnmatch": "filter fnmatch fnmatchcase",
    "glob": "escape",
    "os": "fsdecode fsencode fspath",
    "os.path": "basename commonpath commonprefix dirname isabs join normcase normpath split splitdrive splitext",
    "pathlib": "Path PosixPath PurePath PurePosixPath PureWindowsPath WindowsPath",
    "re": "compile escape findall fullmatch match search split sub",
    "unicodedata": "category normalize",
    "numpy": "dtype finfo iinfo isscalar issubdtype ndim shape size",
    "torch": "Size finfo iinfo is_complex is_floating_point is_tensor numel",
}

ASKS: Table = {
    "os": "access",
    "os.path": "abspath exists expanduser getsize isdir isfile islink lexists realpath relpath",
    "soundfile": "info",
    "torchaudio": "info",  # up to 2.8
    "librosa": "get_samplerate",
}

LISTS: Table = {"os": "listdir", "glob": "glob"}

READS: Table = {
    "builtins": "open",
    "bz2": "open",
    "codecs": "open",
    "gzip": "GzipFile open",
    "lzma": "open",
    "wave": "open",
    "xml.etree.ElementTree": "parse",
    "PIL.Image": "open",
    "SimpleITK": "ReadImage",
    "cv2": "VideoCapture imread",
    "h5py": "File",
    "imageio": "imread",
    "imageio.v2": "imread",
    "imageio.v3": "imread",
    "librosa": "load",
    "matplotlib.image": "imread",
    "matplotlib.pyplot": "imread",
    "nibabel": "load",
    "nrrd": "read",
    "numpy": "fromfile genfromtxt load loadtxt memmap",
    "pandas": "read_csv read_feather read_json read_parquet read_pickle read_table",
    "pydicom": "dcmread",
    "rasterio": "open",
    "safetensors.numpy": "load_file",
    "safetensors.torch": "load_file",
    "scipy.io": "loadmat",
    "scipy.io.wavfile": "read",
    "skimage.io": "imread",
    "soundfile": "SoundFile read",
    "tifffile": "imread",
    "torch": "load",
    "torchaudio": "load",
    "torchcodec.decoders": "AudioDecoder VideoDecoder",
    "torchvision.datasets.folder": "default_loader pil_loader",
    "torchvision.io": "decode_image read_file read_image read_video",
}

_VISION = """adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation adjust_sharpness affine
    autocontrast center_crop convert_image_dtype crop equalize erase five_crop gaussian_blur get_dimensions
    get_image_num_channels get_image_size hflip invert normalize pad perspective pil_to_tensor posterize resize
    resized_crop rgb_to_grayscale rotate solarize ten_crop to_grayscale to_pil_image to_tensor vflip"""

# What is fixed, and gives a result that shares no memory with an argument. Every ufunc of NumPy and SciPy is so too.
FIXED_AND_NEW: Table = {
    "copy": "deepcopy",
    "json": "dumps load loads",
    "pickle": "load",
    "numpy": """append arange argmax argmin argsort argwhere array bincount clip column_stack concatenate convolve copy
        cumsum delete dot dstack eye full full_like hstack identity insert interp linspace mean median nonzero ones
        ones_like outer pad percentile repeat roll sort stack std sum take tile unique var vstack where zeros
        zeros_like""",
    "numpy.fft": "fft fft2 fftshift ifft ifft2 ifftshift irfft irfft2 rfft rfft2",
    "torch": """abs arange cat clamp clip clone concat cos exp eye flip full full_like linspace log log10 log1p log2
        matmul mean ones ones_like roll sigmoid sin sqrt stack std stft sum tanh tensor where zeros zeros_like""",
    "torch.nn.functional": "interpolate one_hot",
    "PIL.Image": "new",
    "cv2": """GaussianBlur blur copyMakeBorder createCLAHE cvtColor dilate erode flip imdecode medianBlur merge
        resize rotate warpAffine warpPerspective""",
    "scipy.ndimage": "gaussian_filter rotate zoom",
    "scipy.signal": "resample_poly",
    "SimpleITK": "GetArrayFromImage",
    "librosa": "amplitude_to_db power_to_db stft",
    "librosa.feature": "melspectrogram mfcc",
}

FIXED: Table = {
    "ast": "literal_eval",
    "base64": "b64decode b64encode urlsafe_b64decode",
    "builtins": "bytearray",
    "copy": "copy",
    "csv": "DictReader reader",
    "gzip": "decompress",
    "io": "BytesIO StringIO",
    "pickle": "loads",
    "struct": "calcsize pack unpack",
    "xml.etree.ElementTree": "fromstring",
    "zlib": "crc32 decompress",
    "yaml": "safe_load",
    "numpy": """all allclose amax amin angle any argpartition around array_equal array_split asanyarray asarray
        ascontiguousarray asfortranarray atleast_1d atleast_2d atleast_3d average bartlett blackman block bool_
        broadcast_to complex128 complex64 compress corrcoef correlate count_nonzero cov cross cumprod diag diagonal diff
        digitize dsplit einsum expand_dims flatnonzero flip fliplr flipud float16 float32 float64 frombuffer fromstring
        gradient hamming hanning histogram histogram2d hsplit imag indices inner int16 int32 int64 int8 intersect1d
        isclose isin ix_ kaiser kron logspace max meshgrid min moveaxis nan_to_num nanargmax nanargmin nanmax nanmean
        nanmedian nanmin nanpercentile nanquantile nanstd nansum packbits partition polyfit polyval prod ptp quantile
        ravel ravel_multi_index real reshape resize rollaxis rot90 round searchsorted select setdiff1d sinc split
        squeeze swapaxes take_along_axis tensordot trace transpose tri tril trim_zeros triu uint16 uint32 uint64 uint8
        union1d unpackbits unravel_index unwrap vsplit""",
    "numpy.fft": "fftfreq fftn ifftn rfftfreq",
    "numpy.lib.stride_tricks": "sliding_window_view",
    "numpy.linalg": "det eig eigh inv lstsq norm pinv qr solve svd",
    "pandas": "DataFrame Series concat isna isnull notna notnull to_numeric",
    "torch": """BoolTensor ByteTensor DoubleTensor FloatTensor HalfTensor IntTensor LongTensor ShortTensor Tensor acos
        add all allclose amax amin angle any argmax argmin argsort argwhere as_tensor asin atan atan2 atleast_1d
        atleast_2d atleast_3d bincount blackman_window bmm broadcast_to bucketize cdist ceil chunk clamp_max clamp_min
        complex concatenate count_nonzero cross cumprod cumsum diag diff div dot dstack einsum eq equal flatten fliplr
        flipud floor floor_divide fmod from_numpy frombuffer gather ge gt hamming_window hann_window hstack imag
        index_select isfinite isin isinf isnan istft le lerp logical_and logical_not logical_or logical_xor lt
        masked_select max maximum median meshgrid min minimum mm moveaxis movedim mul nan_to_num narrow ne neg nonzero
        norm outer permute polar pow prod quantile real reciprocal relu remainder repeat_interleave reshape rot90 round
        rsqrt searchsorted sign softmax sort split square squeeze sub swapaxes t tan tensor_split tile topk transpose
        tril triu trunc unbind unique unique_consecutive unsqueeze var view_as_complex view_as_real vstack""",
    "torch.autograd": "Variable",
    "torch.fft": "fft fft2 fftfreq fftn fftshift ifft ifft2 ifftn ifftshift irfft irfft2 rfft rfft2 rfftfreq",
    "torch.linalg": "det inv norm pinv solve svd vector_norm",
    "torch.nn.functional": """adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d
        affine_grid avg_pool1d avg_pool2d avg_pool3d conv1d conv2d conv3d cosine_similarity fold grid_sample layer_norm
        linear log_softmax max_pool1d max_pool2d max_pool3d normalize pad pixel_shuffle pixel_unshuffle relu sigmoid
        softmax unfold upsample""",
    "torch.nn.utils.rnn": "pad_sequence",
    "torchvision.io": "decode_jpeg decode_png encode_jpeg encode_png",
    "torchvision.ops": "box_area box_convert box_iou clip_boxes_to_image masks_to_boxes",
    "torchvision.transforms.functional": _VISION,
    "torchvision.transforms.v2.functional": f"""{_VISION} clamp_bounding_boxes convert_bounding_box_format get_size
        grayscale_to_rgb horizontal_flip jpeg permute_channels to_dtype to_image uniform_temporal_subsample
        vertical_flip""",
    "torchvision.tv_tensors": "BoundingBoxes Image Mask Video",
    "torchaudio.compliance.kaldi": "fbank mfcc spectrogram",
    "torchaudio.functional": """DB_to_amplitude amplitude_to_DB bandpass_biquad biquad compute_deltas convolve
        create_dct deemphasis equalizer_biquad fftconvolve gain highpass_biquad lfilter loudness lowpass_biquad
        melscale_fbanks mu_law_decoding mu_law_encoding pitch_shift preemphasis resample spectrogram speed""",
    "PIL.Image": "alpha_composite blend composite fromarray frombuffer frombytes merge",
    "PIL.ImageChops": "add darker difference invert lighter multiply offset screen subtract",
    "PIL.ImageEnhance": "Brightness Color Contrast Sharpness",
    "PIL.ImageFilter": "BoxBlur GaussianBlur Kernel MaxFilter MedianFilter MinFilter ModeFilter UnsharpMask",
    "PIL.ImageOps": """autocontrast colorize contain crop equalize exif_transpose expand fit flip grayscale invert
        mirror pad posterize scale solarize""",
    "cv2": """Canny LUT Laplacian Scharr Sobel absdiff adaptiveThreshold add addWeighted applyColorMap approxPolyDP
        arcLength bilateralFilter bitwise_and bitwise_not bitwise_or bitwise_xor boundingRect boxFilter boxPoints
        calcHist calcOpticalFlowFarneback cartToPolar connectedComponents connectedComponentsWithStats contourArea
        convertScaleAbs convexHull countNonZero dct dft distanceTransform divide equalizeHist fastNlMeansDenoising
        fastNlMeansDenoisingColored filter2D findContours findNonZero getAffineTransform getGaussianKernel
        getPerspectiveTransform getRectSubPix getRotationMatrix2D getStructuringElement hconcat imencode inRange inpaint
        invertAffineTransform magnitude mean meanStdDev minAreaRect minMaxLoc moments morphologyEx multiply normalize
        perspectiveTransform pyrDown pyrUp remap sepFilter2D split subtract threshold transpose undistort vconcat""",
    "scipy.fft": "dct fft fft2 fftshift idct ifft ifft2 ifftshift irfft rfft rfftfreq",
    "scipy.fftpack": "dct fft fft2 idct ifft ifft2",
    "scipy.interpolate": "griddata interp1d",
    "scipy.ndimage": """affine_transform binary_closing binary_dilation binary_erosion binary_fill_holes binary_opening
        center_of_mass convolve convolve1d correlate correlate1d distance_transform_cdt distance_transform_edt
        find_objects gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace generate_binary_structure
        grey_closing grey_dilation grey_erosion grey_opening label laplace map_coordinates maximum_filter median_filter
        minimum_filter percentile_filter prewitt shift sobel uniform_filter uniform_filter1d""",
    "scipy.signal": """butter cheby1 convolve convolve2d correlate correlate2d decimate detrend fftconvolve filtfilt
        find_peaks firwin get_window hilbert iirnotch istft lfilter medfilt medfilt2d oaconvolve periodogram resample
        savgol_filter sosfilt sosfiltfilt spectrogram stft welch""",
    "scipy.signal.windows": "blackman gaussian hamming hann kaiser tukey",
    "scipy.spatial.distance": "cdist pdist squareform",
    "scipy.special": "softmax",
    "scipy.stats": "zscore",
    "skimage": "img_as_float img_as_float32 img_as_ubyte",
    "skimage.color": "gray2rgb hsv2rgb lab2rgb rgb2gray rgb2hed rgb2hsv rgb2lab rgb2ycbcr rgb2yuv rgba2rgb ycbcr2rgb",
    "skimage.exposure": "adjust_gamma adjust_log equalize_adapthist equalize_hist match_histograms rescale_intensity",
    "skimage.feature": "canny hog local_binary_pattern",
    "skimage.filters": "gaussian laplace median sobel threshold_otsu unsharp_mask",
    "skimage.measure": "block_reduce find_contours label",
    "skimage.morphology": """ball binary_closing binary_dilation binary_erosion binary_opening closing dilation disk
        erosion opening remove_small_holes remove_small_objects skeletonize""",
    "skimage.segmentation": "find_boundaries",
    "skimage.transform": "downscale_local_mean pyramid_expand pyramid_reduce rescale resize rotate",
    "skimage.util": "crop img_as_float img_as_float32 img_as_ubyte invert view_as_blocks view_as_windows",
    "SimpleITK": "Cast GetArrayViewFromImage GetImageFromArray RescaleIntensity",
    "nibabel": "as_closest_canonical",
    "librosa": """cqt db_to_amplitude db_to_power fft_frequencies frames_to_samples frames_to_time hz_to_mel hz_to_midi
        istft magphase mel_frequencies mel_to_hz midi_to_hz mu_compress mu_expand pcen piptrack pyin resample
        samples_to_frames time_to_frames time_to_samples to_mono vqt yin""",
    "librosa.decompose": "hpss",
    "librosa.effects": "deemphasis harmonic hpss percussive pitch_shift preemphasis split time_stretch trim",
    "librosa.feature": """chroma_cens chroma_cqt chroma_stft delta rms spectral_bandwidth spectral_centroid
        spectral_contrast spectral_flatness spectral_rolloff tempogram tonnetz zero_crossing_rate""",
    "librosa.filters": "get_window mel",
    "librosa.onset": "onset_strength",
    "librosa.util": "fix_length frame normalize pad_center",
    "python_speech_features": "delta fbank logfbank mfcc",
    "resampy": "resample",
    "soxr": "resample",
    "einops": "rearrange reduce repeat",
}

CHANGES: Table = {
    "numpy": "copyto fill_diagonal place put put_along_axis putmask",
    "PIL.ImageDraw": "Draw",
    "cv2": "circle drawContours ellipse fillConvexPoly fillPoly floodFill line polylines putText rectangle",
}

RANDOM: Table = {
    "os": "getpid times urandom",
    "time": "monotonic monotonic_ns perf_counter perf_counter_ns process_time time time_ns",
    "uuid": "uuid1 uuid4",
    "torch": """Generator bernoulli dropout initial_seed manual_seed multinomial normal poisson rand rand_like randint
        randint_like randn randn_like randperm seed""",
    "torch.nn": "AlphaDropout Dropout Dropout1d Dropout2d Dropout3d RReLU",
    "torch.nn.functional": "alpha_dropout dropout dropout1d dropout2d dropout3d gumbel_softmax rrelu",
    "torchvision.transforms": "AugMix AutoAugment ColorJitter ElasticTransform GaussianBlur TrivialAugmentWide",
    "torchvision.transforms.v2": """AugMix AutoAugment ColorJitter CutMix ElasticTransform GaussianBlur GaussianNoise
        JPEG MixUp ScaleJitter TrivialAugmentWide""",
    "torchvision.transforms.v2.functional": "gaussian_noise",
    "torchaudio.functional": "dither griffinlim mask_along_axis mask_along_axis_iid",
    "torchaudio.transforms": "FrequencyMasking GriffinLim SpecAugment SpeedPerturbation TimeMasking",
    "cv2": "grabCut kmeans randShuffle randn randu",
    "librosa": "griffinlim",
    "skimage.util": "random_noise",
    "sklearn.utils": "resample shuffle",
}

# All that these modules define draws, or serves to.
RANDOM_MODULES = ("random", "_random", "secrets", "numpy.random", "torch.distributions", "kornia.augmentation")

_V1 = """CenterCrop ConvertImageDtype FiveCrop Grayscale LinearTransformation Normalize PILToTensor Pad Resize TenCrop
    ToPILImage ToTensor"""

# Classes whose constructor draws nothing, and whose instances are fixed when they are called.
FIXED_STEPS: Table = {
    "torch.nn": """AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool2d AvgPool1d AvgPool2d AvgPool3d
        ConstantPad1d ConstantPad2d ConstantPad3d Flatten Identity MaxPool1d MaxPool2d MaxPool3d PixelShuffle
        PixelUnshuffle ReLU ReflectionPad1d ReflectionPad2d ReplicationPad1d ReplicationPad2d Sigmoid Softmax Tanh
        Unflatten Unfold Upsample UpsamplingBilinear2d UpsamplingNearest2d ZeroPad2d""",
    "torchvision.transforms": _V1,
    "torchvision.transforms.v2": f"""{_V1} ClampBoundingBoxes ConvertBoundingBoxFormat Identity RGB ToDtype ToImage
        ToPureTensor UniformTemporalSubsample""",
    "torchvision.transforms._presets": "ImageClassification ObjectDetection SemanticSegmentation VideoClassification",
    "torchaudio.transforms": """AmplitudeToDB ComputeDeltas Deemphasis Fade LFCC Loudness MFCC MelScale MelSpectrogram
        MuLawDecoding MuLawEncoding Preemphasis Resample SlidingWindowCmn SpectralCentroid Spectrogram Speed Vol""",
}
